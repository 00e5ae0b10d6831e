"""`casd label`."""

from argparse import Namespace

from casd.data.catalog import load_dataset, with_classes
from casd.data.options import DEFAULTS
from casd.engine.predictor import Predictor
from casd.reporting.exports import REVIEW_FILE, check_destination, export_labels


def run(args: Namespace) -> None:
    predictor = Predictor.load(args.run, cached=True)
    dataset = load_dataset(args.data, DEFAULTS.with_arguments(args).keeping(predictor.classes))
    check_destination(args.format, args.out, dataset)
    dataset = with_classes(dataset, predictor.classes)
    detections = predictor.detect(dataset.images, only_tagged=True)
    count = export_labels(args.format, args.out, dataset, detections, predictor.thresholds)
    print(f"{count} model-labelled boxes on {len(dataset.images)} images are in {args.out}.")
    print(f"Check the images at the top of {args.out / REVIEW_FILE} first.")
