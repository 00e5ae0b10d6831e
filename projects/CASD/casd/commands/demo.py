"""`casd demo`."""

from argparse import Namespace

from casd.commands.predict import Prediction
from casd.config import read_config
from casd.data.catalog import load_dataset
from casd.data.scenes import generate_scenes
from casd.engine import training
from casd.engine.distributed import Cluster
from casd.engine.predictor import Predictor
from casd.engine.scoring import Split

SCENE_COUNTS = {"train": 160, "test": 48}


def run(args: Namespace) -> None:
    cfg = read_config("demo", ["OUTPUT_DIR", str(args.out)])
    train, test = (
        Split(f"{name}_scenes", load_dataset(str(generate_scenes(args.out / "scenes" / name, count, seed))))
        for seed, (name, count) in enumerate(SCENE_COUNTS.items())
    )
    print(
        f"Training on the tags of {len(train.dataset.images)} generated scenes; the test scenes are others."
    )
    training.train(cfg, [train], [test], Cluster(), resume=True)
    predictor = Predictor.load(args.out)
    photos = [(image.name, image.path) for image in test.dataset.images]
    Prediction(predictor, predictor.stream, args.out / "pictures", pictures=True).run(photos)
