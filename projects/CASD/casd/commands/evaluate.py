"""`casd eval`."""

from argparse import Namespace

from casd.data.catalog import load_dataset
from casd.data.options import DEFAULTS
from casd.engine import checkpoints, settings
from casd.engine.scoring import Split, results_folder, score_checkpoint


def run(args: Namespace) -> None:
    checkpoint = checkpoints.read(args.run)
    options = DEFAULTS.with_arguments(args).keeping(checkpoint["classes"])
    split = Split(args.data, load_dataset(args.data, options, split="val"), args.proposals)
    folder = args.out or results_folder(checkpoint["path"].parent, split, checkpoint["path"])
    cfg = settings.resolve(checkpoints.config_of(checkpoint))
    score_checkpoint(cfg, checkpoint, [split], [folder], verbose=False)
