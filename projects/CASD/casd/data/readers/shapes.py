"""From the shapes that labelling tools draw to boxes in the pixels of the upright photo."""

import math
from collections.abc import Sequence

import numpy as np

from casd.data.dataset import TaggedImage
from casd.data.images import is_sideways, upright_boxes
from casd.data.readers.entries import Entry

ROUNDING = 0.02  # of a side: how far a box may overhang and still count as inside


def around(points: Sequence[float]) -> list[float] | None:
    """The box around x, y, x, y and so on. A point or a level line has none."""
    xs, ys = points[::2], points[1::2]
    box = [min(xs), min(ys), max(xs), max(ys)]
    return box if box[0] < box[2] and box[1] < box[3] else None


def centred(x: float, y: float, width: float, height: float) -> list[float]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def around_turned(box: Sequence[float], degrees: float, pivot: Sequence[float]) -> list[float] | None:
    """The box around a rectangle that is turned clockwise."""
    x1, y1, x2, y2 = box
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)]) - pivot
    return around((corners @ [[cos, sin], [-sin, cos]] + pivot).ravel().tolist())


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width, half_height = (
        math.hypot(radius_x * cos, radius_y * sin),
        math.hypot(radius_x * sin, radius_y * cos),
    )
    return centred(x, y, 2 * half_width, 2 * half_height)


def in_photo(boxes: np.ndarray, entry: Entry, image: TaggedImage) -> np.ndarray:
    """An entry's boxes (n, 4) on its photo. Raises ValueError if they were drawn on another shape."""
    size = image.width, image.height
    if entry.boxes_are_fractions:
        clipped = boxes.clip(0, 1)
        return np.where(abs(clipped - boxes) <= ROUNDING, clipped, boxes) * (size * 2)
    stated = entry.stated_size
    if not stated or stated == size or not len(boxes):
        return boxes
    if stated != size[::-1] and _same_shape(stated, size):
        return boxes * (size * 2) / (stated * 2)
    if _same_shape(stated, size[::-1]) and is_sideways(image.path):  # the tool ignored the EXIF rotation
        return upright_boxes(boxes * (size[::-1] * 2) / (stated * 2), image.path)
    raise ValueError(f"{image.name} ({stated[0]:g} x {stated[1]:g}, but the photo is {size[0]} x {size[1]})")


def implausible(boxes: np.ndarray, image: TaggedImage) -> np.ndarray:
    """Which boxes (n, 4) leave their photo by more than rounding, have no area, or are not in pixels."""
    extent = np.array([image.width, image.height] * 2)
    clipped = boxes.clip(0, extent)
    overhangs = (abs(boxes - clipped) > np.maximum(ROUNDING * extent, 1)).any(axis=1)
    is_empty = (clipped[:, 2:] <= clipped[:, :2]).any(axis=1)
    is_fraction = (boxes <= 1).all(axis=1)
    return overhangs | is_empty | is_fraction


def _same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether one could be the other, scaled and rounded to whole pixels."""
    (width, height), (large_width, large_height) = sorted([first, second])
    return abs(width * large_height - height * large_width) <= max(large_width, large_height)
