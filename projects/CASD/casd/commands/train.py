"""`casd train`."""

import shlex
from argparse import Namespace

from casd.config import default_config, override, read_config, shipped_configs
from casd.data.catalog import load_dataset
from casd.data.options import DEFAULTS
from casd.engine import training
from casd.engine.distributed import Cluster
from casd.engine.run_folder import CONFIG_FILE
from casd.engine.scoring import Split, configured_splits
from casd.engine.solver import fit_schedule

DEFAULT_CONFIG = "voc"


def run(args: Namespace) -> None:
    saved = args.out / CONFIG_FILE
    continuing = args.resume and args.config is None and saved.is_file()
    cfg = read_config(str(saved) if continuing else args.config or DEFAULT_CONFIG)
    dataset = load_dataset(args.data, DEFAULTS.with_arguments(args))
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
