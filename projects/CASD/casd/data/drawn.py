"""BOXES: the boxes that someone drew on a few photos, joined to the data that has only tags."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from casd.data.catalog import with_classes
from casd.data.dataset import Dataset, Objects, TaggedImage
from casd.data.matching import same_photos
from casd.data.options import DEFAULTS, ReadOptions
from casd.data.readers import read_dataset
from casd.data.readers.entries import Request, class_name
from casd.data.readers.shapes import implausible
from casd.errors import InputError, listing

logger = logging.getLogger(__name__)


def join_drawn(
    dataset: Dataset, boxes: Path, options: ReadOptions = DEFAULTS
) -> tuple[Dataset, dict[Path, Objects]]:
    """The data set to train on, and the drawn objects by the path of their photo in it.

    New photos and classes come after the others, and a boxed photo's tags are those of its boxes. The drawn
    objects come from `boxes` alone: `dataset.objects` stays what it was, for scoring.
    """
    boxed, unchanged = _read_boxes(boxes, dataset, options)
    dataset = _with_new_classes(dataset, boxed, boxes)
    boxed = _in_classes_of(dataset, boxed)
    matches = same_photos(boxed.images, dataset.images)
    checked = _checked_rows(
        boxed, matches, dataset, boxes, options.unlabelled_as_negatives or unchanged is not None
    )

    images, scoring_objects = list(dataset.images), dataset.objects and list(dataset.objects)
    names = {image.name for image in images}
    drawn: dict[Path, Objects] = {}
    overruled, repeated = [], []
    for k in checked:
        image, objects = boxed.images[k], _objects(boxed)[k]
        if not matches[k]:
            name = image.name
            while name in names:
                name = f"drawn/{name}"
            names.add(name)
            images.append(replace(image, name=name, source_id=None))
            drawn[image.path] = objects
            if scoring_objects:
                scoring_objects.append(objects)
        for row in matches[k]:
            original = images[row]
            if original.path in drawn:
                repeated.append(image.name)
                continue
            if original.tags != image.tags:
                overruled.append(original.name)
            images[row] = replace(original, tags=image.tags)
            drawn[original.path] = _scaled(objects, image, original)

    new = len(images) - len(dataset.images)
    count = sum(len(objects.boxes) for objects in drawn.values())
    logger.warning(
        f"{boxes}: {count:,} drawn boxes on {len(drawn):,} photos: {len(drawn) - new:,} matched, {new:,} new."
    )
    if unchanged is not None:
        logger.warning(
            f"Every photo of this export counts as checked; {unchanged:,} were left as the model drew them."
        )
    if overruled:
        logger.warning(
            f"Boxes and tags disagree on {len(overruled):,} photos, and the boxes win: "
            f"{listing(overruled, 5)}"
        )
    if repeated:
        logger.warning(
            f"These repeat a photo that is boxed already, and are left out: {listing(repeated, 5)}"
        )
    return replace(dataset, images=images, objects=scoring_objects), drawn


def _read_boxes(boxes: Path, dataset: Dataset, options: ReadOptions) -> tuple[Dataset, int | None]:
    """All its splits and, if it is a corrected export of ours, how many photos nobody changed."""
    request = Request(
        split="all",
        encoding=options.encoding,
        keep_classes=(*options.keep_classes, *dataset.classes),
        known_photos=[image.path for image in dataset.images],
    )
    boxed, provenance = read_dataset(boxes.expanduser(), request)
    if provenance.untouched:
        raise InputError(
            f"{boxes}: these boxes are model-labelled, and nobody has changed them. Training on a detector's "
            "own boxes only repeats its mistakes. Correct them in a labelling tool, and give what it saves."
        )
    if not boxed.objects:
        raise InputError(
            f"{boxes}: has no boxes. Give COCO, VOC or YOLO data in which some photos are boxed."
        )
    pairs = list(zip(boxed.images, boxed.objects, strict=True))
    if lacking := [image.name for image, objects in pairs if not objects.complete]:
        raise InputError(f"{boxes}: a label has no box in {listing(lacking)}. Box each photo completely.")
    if faults := [f"{image.name} ({fault})" for image, objects in pairs if (fault := _fault(image, objects))]:
        raise InputError(f"{boxes}: a box is outside its photo or has no area in {listing(faults, 5)}")
    inside = [replace(objects, boxes=objects.boxes.clip(0, _extent(image))) for image, objects in pairs]
    return replace(boxed, objects=inside), provenance.as_model_drew if provenance.is_export else None


def _fault(image: TaggedImage, objects: Objects) -> str | None:
    for box in objects.boxes[implausible(objects.boxes, image)]:
        return f"{', '.join(f'{side:.0f}' for side in box)} on {image.width} x {image.height}"
    return None


def _with_new_classes(dataset: Dataset, boxed: Dataset, boxes: Path) -> Dataset:
    """A class that is declared and never drawn is not worth adding."""
    known = set(map(class_name, dataset.classes))
    used = sorted({k for objects in _objects(boxed) for k in objects.classes.tolist()})
    new = [boxed.classes[k] for k in used if class_name(boxed.classes[k]) not in known]
    if not new:
        return dataset
    logger.warning(f"Classes that only {boxes} has are added: {listing(new)}")
    return with_classes(dataset, [*dataset.classes, *new])


def _in_classes_of(dataset: Dataset, boxed: Dataset) -> Dataset:
    known = set(map(class_name, dataset.classes))
    unused = [name for name in boxed.classes if class_name(name) not in known]
    return with_classes(boxed, [*dataset.classes, *unused])  # no index points at those


def _checked_rows(
    boxed: Dataset, matches: list[list[int]], dataset: Dataset, boxes: Path, all_checked: bool
) -> list[int]:
    """The photos that someone has looked at.

    Tools export a whole task, drawn on or not. A few tagged photos with no box are corrections; many are
    photos that nobody has reached yet, and reading those as empty would teach that the classes are absent.
    """
    rows = range(len(boxed.images))
    bare = [k for k in rows if not len(_objects(boxed)[k].boxes)]
    contradicted = [k for k in bare if any(dataset.images[row].tags for row in matches[k])]
    if all_checked or len(contradicted) <= max(2, len(rows) / 4):
        return list(rows)
    logger.warning(
        f"{boxes}: {len(bare):,} photos have no box, though {len(contradicted):,} of them have tags. They "
        "count as not drawn yet, and keep their tags. --unlabelled-as-negatives makes them negatives."
    )
    return sorted(set(rows).difference(bare))


def _scaled(objects: Objects, drawn_on: TaggedImage, original: TaggedImage) -> Objects:
    extent = _extent(original)
    return replace(objects, boxes=np.minimum(objects.boxes * (extent / _extent(drawn_on)), extent))


def _extent(image: TaggedImage) -> np.ndarray:
    return np.array([image.width, image.height] * 2, np.float32)


def _objects(boxed: Dataset) -> list[Objects]:
    assert boxed.objects
    return boxed.objects
