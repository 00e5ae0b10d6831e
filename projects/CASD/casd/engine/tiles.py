"""Finding small objects in a large photo: overlapping tiles at several scales, merged across the seams.

Tiles halve in size from the whole photo down. An object that the seams of one scale cut is whole in a tile of
the next larger one, so cut boxes can be dropped and need no joining.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import cast

import numpy as np
import torch
from torchvision.ops import batched_nms

from casd.data.dataset import Detections, TaggedImage
from casd.data.images import read_image
from casd.data.views import LoadedImage
from casd.errors import InputError

# For each image in turn, its detections or the reason that it cannot be read.
Detect = Callable[[Iterable[TaggedImage]], Iterator[Detections | InputError]]
Window = tuple[int, int, int, int]  # x1, y1, x2, y2 in the photo

TILE_SIZE = 640
OVERLAP = 0.25  # of a tile's side, at least
SEAM = 0.02  # a box this near a seam, as a share of the tile's side, is cut by it
NMS_IOU = 0.4
MOST_BOXES = 1000


def tiled(detect: Detect, smallest: int) -> Detect:
    """`detect`, on the tiles of each image."""

    def detect_tiled(images: Iterable[TaggedImage]) -> Iterator[Detections | InputError]:
        waiting: deque[list[Window] | InputError] = deque()

        def crops() -> Iterator[TaggedImage]:
            for image in images:
                try:
                    photo = image.photo if isinstance(image, LoadedImage) else read_image(image.path)
                except InputError as error:
                    waiting.append(error)
                    continue
                waiting.append(tiles := windows(*photo.size, smallest))
                for crop in map(photo.crop, tiles):
                    yield LoadedImage(image.name, image.path, *crop.size, photo=crop)

        results = cast(Iterator[Detections], detect(crops()))  # what is in memory cannot be unreadable
        for first in results:
            while isinstance(tiles := waiting.popleft(), InputError):
                yield tiles
            yield merge_tiles(tiles, [first, *islice(results, len(tiles) - 1)])
        yield from cast(deque[InputError], waiting)

    return detect_tiled


def windows(width: int, height: int, smallest: int) -> list[Window]:
    """The whole photo, then ever smaller tiles, down to those of `smallest` pixels a side."""
    found = [(0, 0, width, height)]
    halvings = round(
        math.log2(max(width, height) / smallest) + 0.25
    )  # none for tiles nearly the photo's size
    for side in (smallest * 2**k for k in reversed(range(halvings))):
        found += [(x1, y1, x2, y2) for y1, y2 in _spans(height, side) for x1, x2 in _spans(width, side)]
    return found


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    if length <= side:
        return [(0, length)]
    steps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    return [(start, start + side) for start in (k * (length - side) // steps for k in range(steps + 1))]


def merge_tiles(tiles: Sequence[Window], detections: Sequence[Detections]) -> Detections:
    """One photo's detections, from those of its `windows`, each in its own tile's pixels."""
    if len(tiles) == 1:
        return detections[0]
    parts = [_uncut(found, tile, tiles[0]) for tile, found in zip(tiles, detections, strict=True)]
    boxes, classes, scores = (np.concatenate(column) for column in zip(*parts, strict=True))
    best = batched_nms(*map(torch.from_numpy, (boxes, scores, classes)), NMS_IOU)[:MOST_BOXES].numpy()
    return Detections(boxes[best], classes[best], scores[best])


def _uncut(found: Detections, tile: Window, photo: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes that touch no seam, in the photo's pixels, with their classes and scores."""
    x1, y1, x2, y2 = tile
    boxes = found.boxes + np.array([x1, y1, x1, y1], np.float32)
    is_seam = np.not_equal(tile, photo)
    touching = np.abs(boxes - tile) <= SEAM * max(x2 - x1, y2 - y1)
    whole = ~(touching & is_seam).any(axis=1)
    return boxes[whole], found.classes[whole], found.scores[whole]
