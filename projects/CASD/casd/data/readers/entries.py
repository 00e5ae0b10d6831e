"""What the readers share: from the entries of any format to a checked data set."""

import logging
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from casd.data.dataset import Dataset, Metric, Objects, SourceId, TaggedImage
from casd.data.images import checked_size, unique_names, upright_boxes
from casd.errors import InputError, listing
from casd.limits import MAX_CLASSES
from casd.progress import progress

logger = logging.getLogger(__name__)


class Label(NamedTuple):
    name: str
    box: Sequence[float] | None = None  # x1, y1, x2, y2
    difficult: bool = False
    is_tag: bool = True


@dataclass
class Entry:
    """What a file says about one image."""

    labels: list[Label] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None
    boxes_are_fractions: bool = False
    source_id: SourceId | None = None


@lru_cache(maxsize=2 * MAX_CLASSES)
def class_name(written: str) -> str:
    """The one spelling of a class: lower case, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", written).lower().split())


def numbers(values: Iterable[str | float]) -> list[float]:
    """Coordinates as floats. Raises ValueError unless each is finite."""
    parsed = [float(value) for value in values]
    if not all(map(math.isfinite, parsed)):
        raise ValueError(f"{parsed} is not finite")
    return parsed


def assemble(
    source: Path | str,
    files: Sequence[tuple[str, Path]],
    entries: Iterable[Entry],
    declared_classes: Iterable[str] = (),
    metric: Metric = "voc",
    category_ids: Mapping[str, SourceId] | None = None,
) -> Dataset:
    """Check each entry's image, given by name and path. A file that is listed twice gets all its labels."""
    if not files:
        raise InputError(f"{source}: lists no images")
    by_path: dict[Path, Entry] = {}
    for (_, path), entry in zip(files, entries, strict=True):
        if by_path.setdefault(path, entry) is not entry:
            by_path[path].labels += entry.labels
    written = {label.name for entry in by_path.values() for label in entry.labels}.union(declared_classes)
    classes = sorted(set(map(class_name, written)))
    if "" in classes:
        raise InputError(f"{source}: a class has no name")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source}: {len(classes):,} classes, more than the limit of {MAX_CLASSES:,}")
    position = {name: k for k, name in enumerate(classes)}
    index = {name: position[class_name(name)] for name in written}

    names = unique_names({path: name for name, path in files})
    images = []
    for (path, entry), size in zip(by_path.items(), _sizes(source, list(by_path)), strict=True):
        tags = sorted({index[label.name] for label in entry.labels if label.is_tag})
        images.append(TaggedImage(names[path], path, *size, tuple(tags), entry.source_id))
    ids = {class_name(name): number for name, number in (category_ids or {}).items()}
    dataset = Dataset(classes, images, None, metric, [ids.get(name) for name in classes] if ids else None)
    if not _has_boxes(source, images, list(by_path.values())):
        return dataset
    return replace(dataset, objects=[_objects(image, by_path[image.path], index) for image in images])


def _sizes(source: Path | str, paths: list[Path]) -> list[tuple[int, int]]:
    sizes, faults = [], []
    for path in progress(paths, "Checking images"):
        try:
            sizes.append(checked_size(path))
        except InputError as fault:
            faults.append(f"\n  {fault}")
    if faults:
        raise InputError(f"{source}: {len(faults)} of {len(paths)} images are unreadable:{listing(faults)}")
    return sizes


def _has_boxes(source: Path | str, images: list[TaggedImage], entries: list[Entry]) -> bool:
    """Whether every tag has a box. With only some, right detections would be scored as wrong."""
    if not any(label.box for entry in entries for label in entry.labels):
        return False
    lacking = [
        image.name
        for image, entry in zip(images, entries, strict=True)
        if {label.name for label in entry.labels if label.is_tag}
        - {label.name for label in entry.labels if label.box}
    ]
    if lacking:
        logger.warning(f"{source}: read as tags only, because boxes are lacking in {listing(lacking)}")
    return not lacking


def _objects(image: TaggedImage, entry: Entry, index: dict[str, int]) -> Objects:
    labels = [label for label in entry.labels if label.box]
    boxes = np.array([label.box for label in labels], np.float64).reshape(-1, 4)
    if entry.boxes_are_fractions:
        boxes *= (image.width, image.height) * 2
    elif entry.stated_size == (image.height, image.width) and image.width != image.height:
        boxes = upright_boxes(boxes, image.path)  # the labelling tool ignored the EXIF rotation
    return Objects(
        boxes.astype(np.float32),
        np.array([index[label.name] for label in labels], np.int64),
        np.array([label.difficult for label in labels], bool),
    )
