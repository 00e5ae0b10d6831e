"""`casd label`."""

from argparse import Namespace
from dataclasses import replace

from casd.data.catalog import load_dataset, with_classes
from casd.data.dataset import Dataset
from casd.data.drawn import join_drawn
from casd.data.options import DEFAULTS
from casd.data.readers.entries import class_name
from casd.engine.predictor import Predictor
from casd.engine.scoring import Split, check_proposals
from casd.engine.survey import Survey
from casd.errors import InputError, listing
from casd.reporting.exports import EXPORTS, TO_CORRECT
from casd.reporting.labels import as_drawn, choose_labels
from casd.reporting.review import photos_to_correct

YOLO_VAL_SHARE = 0.1  # YOLO's trainers insist on a `val`


def run(args: Namespace) -> None:
    val_share = _val_share(args)
    predictor = Predictor.load(args.run)
    check_proposals(predictor.cfg, args.proposals)
    options = DEFAULTS.with_arguments(args).keeping(predictor.classes)
    dataset = load_dataset(args.data, options, untagged_ok=True)
    if _has_only_albums(dataset, predictor.classes):
        print(f"The run knows no class called {listing(dataset.classes)}, so these folders are not tags.")
        dataset = Dataset([], [replace(image, tags=()) for image in dataset.images])
    tagged = bool(dataset.classes)
    dataset = with_classes(dataset, predictor.classes)
    survey = Survey(predictor)
    survey.use_proposals(Split(args.data, dataset, args.proposals).proposals())
    dataset, drawn = join_drawn(dataset, args.boxes, options) if args.boxes else (dataset, {})
    export = EXPORTS[args.format](args.out, dataset, val_share)

    undrawn = [image for image in dataset.images if image.path not in drawn]
    detections = dict(zip(undrawn, survey.detections(undrawn, only_tagged=tagged), strict=True))
    thresholds = predictor.thresholds if args.threshold is None else [args.threshold] * len(predictor.classes)
    labels = [
        as_drawn(drawn[image.path])
        if image.path in drawn
        else choose_labels(image, detections[image], thresholds, tagged)
        for image in dataset.images
    ]
    picks = photos_to_correct(dataset.images, labels, predictor.verdicts)
    if args.to_correct and not picks:
        raise InputError("The model drew no box on these photos, so there is none to correct.")
    rows = [pick.row for pick in picks] if args.to_correct else range(len(labels))
    export.write(labels, picks, rows)

    by_model = [len(labels[row].scores) for row in rows if not labels[row].drawn]
    print(f"{sum(by_model)} model-labelled boxes on {len(by_model)} images are in {args.out}.")
    if kept := len(rows) - len(by_model):
        print(f"{kept} more images keep their drawn boxes.")
    if held := sum(export.splits[row] == "val" for row in rows):
        print(f"{held} images are held out as val. A score on model labels shows agreement, not accuracy.")
    elif args.format == "yolo":
        print("No image is held out, so data.yaml names no val. Add one before training on it.")
    print(f"The {len(picks)} photos most worth correcting are listed in {args.out / TO_CORRECT}.")


def _has_only_albums(dataset: Dataset, known: list[str]) -> bool:
    """Whether the classes are only the names of the folders that photos are kept in, such as 2024 or trip."""
    classes = set(map(class_name, dataset.classes))
    folders = {part for image in dataset.images for part in image.name.split("/")[:-1]}
    named_by_folders = bool(classes) and classes <= set(map(class_name, folders))
    return named_by_folders and classes.isdisjoint(map(class_name, known))


def _val_share(args: Namespace) -> float:
    if args.val_share == 1:
        raise InputError("--val-share 1 would leave nothing to train on.")
    if args.val_share is not None:
        return args.val_share
    return YOLO_VAL_SHARE if args.format == "yolo" and not args.to_correct else 0
