"""What every reader gives: tagged images, and apart from them the boxes that only the evaluator sees.

Boxes are float32, continuous, 0-based x1, y1, x2, y2, in the pixels of the upright photo.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

# "voc07" is the 11-point AP, "voc" the area under the curve.
Metric = Literal["voc07", "voc", "coco"]


@dataclass(frozen=True)
class TaggedImage:
    name: str  # relative, with forward slashes and no "..", unique in its data set
    path: Path
    width: int
    height: int
    tags: tuple[int, ...] = ()  # sorted indices into the data set's classes


@dataclass(frozen=True)
class Objects:
    """The annotated objects of one image."""

    boxes: np.ndarray  # (n, 4)
    classes: np.ndarray  # (n,) int64
    difficult: np.ndarray  # (n,) bool; COCO's crowds too


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    images: list[TaggedImage]
    objects: list[Objects] | None = None  # one for each image, or None where there are only tags
    metric: Metric = "voc"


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
