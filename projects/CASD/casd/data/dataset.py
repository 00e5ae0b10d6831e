"""What every reader gives: tagged images, and apart from them the boxes that only the evaluator sees.

Boxes are float32, continuous, 0-based x1, y1, x2, y2, in the pixels of the upright photo.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

# "voc07" is the 11-point AP, "voc" the area under the curve.
Metric = Literal["voc07", "voc", "coco"]
SourceId = int | str


@dataclass(frozen=True)
class TaggedImage:
    name: str  # relative, with forward slashes and no "..", unique in its data set
    path: Path
    width: int
    height: int
    tags: tuple[int, ...] = ()  # sorted indices into the data set's classes
    source_id: SourceId | None = None  # the image's id in a COCO file or a registered data set


@dataclass(frozen=True)
class Objects:
    """The annotated objects of one image."""

    boxes: np.ndarray  # (n, 4)
    classes: np.ndarray  # (n,) int64
    difficult: np.ndarray  # (n,) bool; COCO's crowds too
    complete: bool = True  # false where a tag has no box, so that right detections would be scored as wrong


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    images: list[TaggedImage]
    objects: list[Objects] | None = None  # one for each image, or None where there are only tags
    metric: Metric = "voc"
    category_ids: list[SourceId | None] | None = None  # the source's id for each class that it has
    model_labelled: int = 0  # how many of the images have boxes that are still as a detector drew them

    def subset(self, rows: Sequence[int]) -> Self:
        objects = self.objects and [self.objects[row] for row in rows]
        return replace(self, images=[self.images[row] for row in rows], objects=objects)

    def in_name_order(self) -> Self:
        """The same however the source was sorted."""
        return self.subset(sorted(range(len(self.images)), key=lambda row: self.images[row].name))


@dataclass(frozen=True)
class Detections:
    """What a detector found in one image, best first."""

    boxes: np.ndarray  # (n, 4)
    classes: np.ndarray  # (n,) int64
    scores: np.ndarray  # (n,) float32


def tag_matrix(images: Sequence[TaggedImage], num_classes: int) -> np.ndarray:
    """(images, classes), true where the image has the tag."""
    tagged = np.zeros((len(images), num_classes), bool)
    for row, image in zip(tagged, images, strict=True):
        row[list(image.tags)] = True
    return tagged
