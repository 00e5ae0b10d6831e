"""`casd train`."""

import shlex
from argparse import Namespace

from detectron2.config import CfgNode

from casd.config import default_config, override, read_config, shipped_configs
from casd.data.catalog import load_dataset
from casd.data.dataset import Dataset
from casd.data.options import ReadOptions
from casd.engine import checkpoints, training
from casd.engine.distributed import Cluster
from casd.engine.run_folder import CONFIG_FILE, holds_model
from casd.engine.scoring import Split, configured_splits
from casd.engine.solver import fit_schedule

DEFAULT_CONFIG = "photos"


def run(args: Namespace) -> None:
    saved = args.out / CONFIG_FILE
    continuing = args.resume and args.config is None and saved.is_file()
    cfg = read_config(str(saved) if continuing else args.config or DEFAULT_CONFIG)
    options = _read_options(cfg, args)
    # A class that the run has learnt stays one, even with a name such as `empty`.
    learnt = checkpoints.read(args.out)["classes"] if args.resume and holds_model(args.out) else []
    dataset = load_dataset(args.data, options.keeping(learnt))
    if continuing:
        cfg.MODEL.DEVICE = default_config().MODEL.DEVICE  # the run may have moved
    else:
        if args.config is None or args.config in shipped_configs():
            fit_schedule(cfg.SOLVER, len(dataset.images))
        cfg.DATASETS.TEST = cfg.DATASETS.PROPOSAL_FILES_TEST = ()
    override(cfg, args.settings)
    cfg.OUTPUT_DIR, cfg.DATASETS.TRAIN = str(args.out), (args.data,)
    cfg.DATASETS.READ.update(options.as_config())
    if args.boxes:
        cfg.DATASETS.BOXES = str(args.boxes.absolute())  # --resume may be run from elsewhere
    tests = configured_splits(cfg, "TEST")
    split = Split(args.data, dataset, *cfg.DATASETS.PROPOSAL_FILES_TRAIN)
    _announce(cfg, dataset)
    training.train(cfg, [split], tests, Cluster(args.num_gpus), args.resume)
    print(
        f"The detector is in {args.out}. Try it: casd predict {shlex.quote(str(args.out))} PHOTOS --out DIR"
    )


def _read_options(cfg: CfgNode, args: Namespace) -> ReadOptions:
    cfg = cfg.clone()
    override(cfg, args.settings)
    return ReadOptions.from_config(cfg.DATASETS.READ).with_arguments(args)


def _announce(cfg: CfgNode, dataset: Dataset) -> None:
    print(
        f"{len(dataset.images)} images, {len(dataset.classes)} classes, "
        f"{cfg.SOLVER.MAX_ITER} steps on {cfg.MODEL.DEVICE}."
    )
    if not cfg.DATASETS.BOXES and any(len(objects.classes) for objects in dataset.objects or []):
        print("The data has boxes, but training uses only its tags. To learn from boxes too, add --boxes.")
