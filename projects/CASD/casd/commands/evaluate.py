"""`casd eval`."""

from argparse import Namespace

from casd.data.catalog import load_dataset
from casd.data.options import DEFAULTS
from casd.engine.predictor import Predictor
from casd.engine.scoring import Split, check_destination, results_folder, score


def run(args: Namespace) -> None:
    predictor = Predictor.load(args.run, cached=True)
    options = DEFAULTS.with_arguments(args).keeping(predictor.classes)
    split = Split(args.data, load_dataset(args.data, options, split="val"))
    folder = args.out or results_folder(args.run if args.run.is_dir() else args.run.parent, split)
    check_destination(folder)
    score(predictor, split.with_classes(predictor.classes), folder, verbose=False)
