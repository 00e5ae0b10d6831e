"""Telling the boxes that a detector drew from those that people did."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from casd.data.dataset import Dataset, Detections, Objects, TaggedImage
from casd.data.readers.entries import Annotations, class_name
from casd.data.readers.text import parsing, read_text

MODEL_LABELLED = "model-labelled"
RECORD_FILE = "review/model_labels.json"
_FORMAT_1_MARK = "review/least_certain.csv"
_EXPORT_DEPTH = 3  # of ImageSets/Main/train.txt
_COPYING_SECONDS = 5  # a copy of an export gets its files' times in another order
_SAME_WITHIN = 0.25  # pixels: exports have whole ones, and formats round them

NamedBoxes = list[tuple[str, float, float, float, float]]


class Provenance(NamedTuple):
    as_model_drew: int = 0  # photos
    untouched: bool = False  # it is a whole export, and nobody has changed it
    is_export: bool = False


def record_text(classes: Sequence[str], labels: Mapping[str, tuple[TaggedImage, Detections]]) -> str:
    """RECORD_FILE: the model's boxes on each exported photo, by the photo's path within the export."""
    boxes = {
        name: [[classes[k], *box] for k, box in zip(found.classes, found.boxes.tolist(), strict=True)]
        for name, (_, found) in labels.items()
    }
    return json.dumps({"contents": MODEL_LABELLED, "boxes": boxes}) + "\n"


def provenance(annotations: Annotations, dataset: Dataset) -> Provenance:
    """By the export's record where there is one, and otherwise by the marks in its files."""
    source = Path(annotations.source)
    for folder in [source, *source.parents[:_EXPORT_DEPTH]]:
        if (folder / RECORD_FILE).is_file() and (found := _by_record(folder, dataset)):
            return found
        if annotations.metric != "coco" and (found := _by_format_1_times(folder, dataset)):
            return found
    marked = len({entry.path for entry in annotations.entries if entry.by_model})
    return Provenance(marked, marked == len(dataset.images), is_export=marked > 0)


def _by_format_1_times(export: Path, dataset: Dataset) -> Provenance | None:
    """Its YOLO and VOC exports have no mark or record. Their list for review was written after the labels."""
    if not (export / _FORMAT_1_MARK).is_file() or (export / RECORD_FILE).exists():
        return None
    if not any(dataset.images[0].path.is_relative_to(export / name) for name in ("images", "JPEGImages")):
        return None
    finished = (export / _FORMAT_1_MARK).stat().st_mtime + _COPYING_SECONDS
    files = [*export.glob("labels/train/*.txt"), *export.glob("Annotations/*.xml")]
    unchanged = sum(file.stat().st_mtime <= finished for file in files)
    return Provenance(min(unchanged, len(dataset.images)), unchanged == len(files), is_export=True)


def _by_record(export: Path, dataset: Dataset) -> Provenance | None:
    with parsing(export / RECORD_FILE, "JSON"):
        record = {
            export / name: boxes
            for name, boxes in json.loads(read_text(export / RECORD_FILE))["boxes"].items()
        }
        same = [
            _are_same(record[image.path], dataset.objects[row] if dataset.objects else None, dataset.classes)
            for row, image in enumerate(dataset.images)
            if image.path in record
        ]
    return Provenance(sum(same), sum(same) == len(record) > 0, is_export=True) if same or not record else None


def _are_same(recorded: NamedBoxes, objects: Objects | None, classes: Sequence[str]) -> bool:
    """Whatever their order."""
    if objects is None or not recorded or len(recorded) != len(objects.boxes):
        return not recorded and (objects is None or not len(objects.boxes))
    names = np.array([class_name(classes[k]) for k in objects.classes])
    same_class = np.array([class_name(name) for name, *_ in recorded])[:, None] == names
    distances = abs(np.array([box for _, *box in recorded])[:, None] - objects.boxes).max(axis=2)
    pairs = same_class & (distances <= _SAME_WITHIN)
    return bool(pairs.any(axis=0).all() and pairs.any(axis=1).all())
