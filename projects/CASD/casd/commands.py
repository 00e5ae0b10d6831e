"""What each `casd` command does. Training, scoring and drawing are imported by the commands that use them."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from casd.config import default_config, override, read_config, shipped_configs
from casd.data.catalog import load_dataset, with_classes
from casd.data.dataset import Detections, TaggedImage
from casd.data.images import find_images, image_size
from casd.data.views import photo_of
from casd.engine.predictor import Predictor
from casd.engine.run_folder import CONFIG_FILE
from casd.errors import Failure, InputError, listing
from casd.files import atomic_write
from casd.limits import MAX_PROPOSALS
from casd.reporting.exports import REVIEW_FILE, check_destination, export_labels, write_detections

DEFAULT_CONFIG = "voc"
DEMO_SCENES = {"train": 160, "test": 48}


def train(args: Namespace) -> None:
    from casd.engine import training
    from casd.engine.distributed import Cluster
    from casd.engine.scoring import Split, configured_splits
    from casd.engine.solver import fit_schedule

    saved = args.out / CONFIG_FILE
    continuing = args.resume and args.config is None and saved.is_file()
    cfg = read_config(str(saved) if continuing else args.config or DEFAULT_CONFIG)
    dataset = load_dataset(args.data, args.images)
    if continuing:
        cfg.MODEL.DEVICE = default_config().MODEL.DEVICE  # the run may have moved
    else:
        if args.config is None or args.config in shipped_configs():
            fit_schedule(cfg.SOLVER, len(dataset.images))
        cfg.DATASETS.TEST = cfg.DATASETS.PROPOSAL_FILES_TEST = ()
    override(cfg, args.settings)
    cfg.OUTPUT_DIR, cfg.DATASETS.TRAIN = str(args.out), (args.data,)
    tests = configured_splits(cfg, "TEST")
    split = Split(args.data, dataset, *cfg.DATASETS.PROPOSAL_FILES_TRAIN)
    print(
        f"{len(dataset.images)} images, {len(dataset.classes)} classes, "
        f"{cfg.SOLVER.MAX_ITER} steps on {cfg.MODEL.DEVICE}."
    )
    training.train(cfg, [split], tests, Cluster(args.num_gpus), args.resume)
    print(
        f"The detector is in {args.out}. Try it: casd predict {shlex.quote(str(args.out))} PHOTOS --out DIR"
    )


def predict(args: Namespace) -> None:
    images, failures = [], []
    for name, path in find_images(args.photos):
        try:
            images.append(TaggedImage(name, path, *image_size(path)))
        except InputError as error:
            failures.append(error)
    if not args.no_pictures:
        _protect_photos(images, args.out)
    failures += _predict(Predictor.load(args.run), images, args.out, pictures=not args.no_pictures)
    for failure in failures:
        print(f"casd: {failure}", file=sys.stderr)
    if failures:
        raise Failure(f"{len(failures)} of the files could not be read. The rest are in {args.out}.")


def _protect_photos(images: list[TaggedImage], out: Path) -> None:
    """Refuse to draw over a photo that is being read."""
    from casd.reporting.pictures import picture_name

    pictures = {(out / picture_name(image.name)).resolve() for image in images}
    if taken := [image.path for image in images if image.path.resolve() in pictures]:
        raise InputError(f"Pictures would replace {listing(taken)}. Give --out another folder.")


def _predict(
    predictor: Predictor, images: Sequence[TaggedImage], out: Path, pictures: bool
) -> list[InputError]:
    results, failures = {}, []
    for image, found in zip(images, predictor.detect_each(images), strict=True):
        if isinstance(found, InputError):
            failures.append(found)
            continue
        results[image] = found
        if pictures:
            _save_picture(predictor, image, found, out)
    write_detections(out / "detections.json", list(results), predictor.classes, list(results.values()))
    print(f"Detections for {len(results)} images are in {out}.")
    return failures


def _save_picture(predictor: Predictor, image: TaggedImage, found: Detections, out: Path) -> None:
    from casd.reporting.pictures import draw, picture_name

    photo = photo_of(image)
    found = replace(found, boxes=found.boxes * (photo.width / image.width))
    with atomic_write(out / picture_name(image.name)) as file:
        draw(photo, found, predictor.classes, predictor.thresholds).save(file, "JPEG", quality=90)


def evaluate(args: Namespace) -> None:
    from casd.engine.scoring import Split, results_folder, score

    split = Split(args.data, load_dataset(args.data, args.images, split="val"))
    predictor = Predictor.load(args.run, cached=True)
    folder = args.out or results_folder(args.run if args.run.is_dir() else args.run.parent, split)
    score(predictor, split.with_classes(predictor.classes), folder, verbose=False)


def label(args: Namespace) -> None:
    dataset = load_dataset(args.data, args.images)
    check_destination(args.format, args.out, dataset)
    predictor = Predictor.load(args.run, cached=True)
    dataset = with_classes(dataset, predictor.classes)
    detections = predictor.detect(dataset.images, only_tagged=True)
    count = export_labels(args.format, args.out, dataset, detections, predictor.thresholds)
    print(f"{count} model-labelled boxes on {len(dataset.images)} images are in {args.out}.")
    print(f"Check the images at the top of {args.out / REVIEW_FILE} first.")


def proposals(args: Namespace) -> None:
    from detectron2.modeling import build_model

    from casd.engine.features import FeatureStore
    from casd.engine.preparation import fill_caches
    from casd.proposals.files import read_proposals, write_proposals
    from casd.proposals.store import ProposalStore

    if args.out.exists():
        raise InputError(f"{args.out} exists. Give --out another name.")
    images = load_dataset(args.data, args.images).images
    if args.source:
        found = read_proposals(args.source, images)
    else:
        cfg = read_config(DEFAULT_CONFIG, ["PROPOSALS.GENERATOR", args.generator, *args.settings])
        if args.generator != "grouping":
            cfg.MODEL.BACKBONE.PRETRAINED = ""  # only grouping looks at features
        store = ProposalStore(cfg, FeatureStore(build_model(cfg).backbone, budget_gb=0), MAX_PROPOSALS)
        fill_caches(images, [], store)
        found = [store.get(image) for image in images]
    write_proposals(args.out, images, found)
    print(f"Proposals for {len(images)} images are in {args.out}.")


def demo(args: Namespace) -> None:
    from casd.data.scenes import generate_scenes
    from casd.engine import training
    from casd.engine.distributed import Cluster
    from casd.engine.scoring import Split

    cfg = read_config("demo", ["OUTPUT_DIR", str(args.out)])
    train, test = (
        Split(f"{name}_scenes", load_dataset(str(generate_scenes(args.out / "scenes" / name, count, seed))))
        for seed, (name, count) in enumerate(DEMO_SCENES.items())
    )
    print(
        f"Training on the tags of {len(train.dataset.images)} generated scenes; the test scenes are others."
    )
    training.train(cfg, [train], [test], Cluster(), resume=True)
    _predict(Predictor.load(args.out), test.dataset.images, args.out / "pictures", pictures=True)


COMMANDS = {
    "demo": demo,
    "train": train,
    "predict": predict,
    "eval": evaluate,
    "label": label,
    "proposals": proposals,
}
