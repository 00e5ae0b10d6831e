"""From the entries of any format to a checked data set."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from casd.data.dataset import Dataset, Objects, TaggedImage
from casd.data.images import checked_size, unique_names
from casd.data.readers.entries import Annotations, Entry, class_name
from casd.data.readers.shapes import implausible, in_photo
from casd.data.readers.text import refuse_undecoded
from casd.errors import InputError, listing
from casd.limits import MAX_CLASSES
from casd.progress import progress

logger = logging.getLogger(__name__)


def assemble(annotations: Annotations) -> Dataset:
    """Check each entry's image. A file that is listed twice gets all its labels."""
    source = annotations.source
    if not annotations.entries:
        raise InputError(f"{source}: lists no images with labels")
    by_path: dict[Path, Entry] = {}
    for entry in annotations.entries:
        assert entry.path
        if (first := by_path.setdefault(entry.path, entry)) is not entry:
            first.labels += entry.labels
    entries = list(by_path.values())
    classes, index = _classes(annotations)

    names = unique_names({path: entry.names[0] for path, entry in by_path.items()})
    images = []
    for (path, entry), size in zip(by_path.items(), _sizes(source, list(by_path)), strict=True):
        tags = sorted({index[label.name] for label in entry.labels if label.is_tag})
        images.append(TaggedImage(names[path], path, *size, tuple(tags), entry.source_id))
    ids = {index[name]: number for name, number in annotations.category_ids.items() if name in index}
    category_ids = [ids.get(k) for k in range(len(classes))] if ids else None
    dataset = Dataset(classes, images, None, annotations.metric, category_ids)
    if not any(label.box for entry in entries for label in entry.labels):
        return dataset
    return replace(dataset, objects=_objects(source, images, entries, index))


def _classes(annotations: Annotations) -> tuple[list[str], dict[str, int]]:
    """The classes, and where each spelling points among them."""
    source, used = annotations.source, {label.name for entry in annotations.entries for label in entry.labels}
    written = [*annotations.classes, *sorted(used)]
    refuse_undecoded(source, sorted(set(written)))
    spellings: dict[str, str] = {}
    for name in written:
        spellings.setdefault(class_name(name), " ".join(name.split()))
    if not annotations.keeps_order:
        spellings = {name: name for name in sorted(spellings)}
    if "" in spellings:
        raise InputError(f"{source}: a class has no name")
    if len(spellings) > MAX_CLASSES:
        raise InputError(f"{source}: {len(spellings):,} classes, more than the limit of {MAX_CLASSES:,}")
    position = {name: k for k, name in enumerate(spellings)}
    return list(spellings.values()), {name: position[class_name(name)] for name in written}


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


def _objects(
    source: Path | str, images: Sequence[TaggedImage], entries: Sequence[Entry], index: dict[str, int]
) -> list[Objects]:
    objects, misfits = [], []
    for image, entry in zip(images, entries, strict=True):
        labels = [label for label in entry.labels if label.box]
        classes = [index[label.name] for label in labels]
        try:
            boxes = in_photo(
                np.array([label.box for label in labels], np.float64).reshape(-1, 4), entry, image
            )
        except ValueError as misfit:
            misfits.append(misfit)
            continue
        difficult = np.array([label.difficult for label in labels], bool)
        complete = set(image.tags) <= set(classes)
        objects.append(Objects(boxes.astype(np.float32), np.array(classes, np.int64), difficult, complete))
    if misfits:
        raise InputError(
            f"{source}: the boxes of {len(misfits)} images were drawn on a picture of another shape: "
            f"{listing(misfits, 3)}. Use the photos that were labelled, or correct the stated sizes."
        )
    _warn_of_odd_boxes(source, list(zip(images, objects, strict=True)))
    return objects


def _warn_of_odd_boxes(source: Path | str, pairs: Sequence[tuple[TaggedImage, Objects]]) -> None:
    """They are not refused, since training needs only the tags."""
    if lacking := [image.name for image, found in pairs if not found.complete]:
        logger.warning(f"{source}: {len(lacking):,} images have a tag with no box: {listing(lacking, 3)}")
    if odd := [image.name for image, found in pairs if implausible(found.boxes, image).any()]:
        logger.warning(
            f"{source}: {len(odd):,} images have a box that leaves the photo or has no size: "
            f"{listing(odd, 3)}. If the coordinates are in another order or unit, scores will be wrong."
        )
