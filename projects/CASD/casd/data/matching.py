"""Finding the same photo again, after a labelling tool has renamed, re-encoded or resized it.

A wrong match would put boxes on another scene, while a missed one only adds a photo. So doubt means no match.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image

from casd.cache import content_key
from casd.data.dataset import TaggedImage
from casd.data.images import read_image
from casd.progress import progress

# Differences are in grey levels, of 255.
_THUMBNAIL = 16  # cells a side, for the shortlist
_THUMBNAIL_ERROR = 6.0
_SHORTLIST = 8
_CELL_PIXELS = 6  # a close look averages so many a side, which hides re-encoding and keeps small objects
_MAX_CELLS = 192
_WORST_CELL = 14.0  # re-encoding reaches 12; one chess piece in the place of another gives 27
_ERROR_TO_CONTRAST = 0.2  # re-encoding reaches 0.11; two faint textures of steel give 0.5
_CLEAR_LEAD = 1.25  # how many times further than the first the second candidate must be


class _Difference(NamedTuple):
    error: float  # root mean square
    worst_cell: float
    contrast: float

    @property
    def is_slight(self) -> bool:
        """Photos from a fixed camera differ in one spot, and faint textures a little everywhere."""
        return self.worst_cell <= _WORST_CELL and self.error < _ERROR_TO_CONTRAST * self.contrast


def same_photos(wanted: Sequence[TaggedImage], among: Sequence[TaggedImage]) -> list[list[int]]:
    """For each wanted photo, the rows that hold it: none, one, or several where `among` has exact copies."""
    by_size = defaultdict(list)
    for row, image in enumerate(among):
        by_size[image.path.stat().st_size].append(row)

    def copies(image: TaggedImage) -> list[int]:
        rows = by_size.get(image.path.stat().st_size, [])
        rows = [row for row in rows if content_key(among[row].path) == content_key(image.path)]
        itself = [row for row in rows if among[row].path == image.path]
        return itself or [row for row in rows if among[row].path.name == image.path.name] or rows

    matches = list(map(copies, wanted))
    if all(matches):
        return matches
    with ThreadPoolExecutor() as pool:
        thumbnails = np.array(list(progress(pool.map(_thumbnail, among), "Looking at photos", len(among))))
    for k in progress([k for k, rows in enumerate(matches) if not rows], "Matching photos"):
        errors = np.sqrt(np.square(thumbnails - _thumbnail(wanted[k])).mean(axis=1))
        limit = min(_THUMBNAIL_ERROR, 2 * errors.min() + 0.2)
        shortlist = [among[row] for row in np.argsort(errors)[:_SHORTLIST] if errors[row] < limit]
        if original := _unmistakable(wanted[k], shortlist):
            matches[k] = copies(original)
    return matches


def _unmistakable(image: TaggedImage, candidates: Sequence[TaggedImage]) -> TaggedImage | None:
    distinct = {content_key(candidate.path): candidate for candidate in candidates}.values()
    differences = {candidate: _difference(image, candidate) for candidate in distinct}
    alike = sorted((one for one in distinct if differences[one].is_slight), key=differences.__getitem__)
    if len(alike) > 1 and differences[alike[1]].error <= _CLEAR_LEAD * differences[alike[0]].error:
        return None
    return alike[0] if alike else None


def _difference(first: TaggedImage, second: TaggedImage) -> _Difference:
    sides = np.minimum((first.width, first.height), (second.width, second.height))
    columns, rows = (sides // _CELL_PIXELS).clip(_THUMBNAIL, _MAX_CELLS).tolist()
    one, other = _cells(first, (columns, rows)), _cells(second, (columns, rows))
    difference = np.abs(one - other) @ np.array([0.3, 0.5, 0.2])  # JPEG keeps brightness best
    return _Difference(np.sqrt(np.square(difference).mean()), difference.max(), other.std(axis=(0, 1)).mean())


def _thumbnail(image: TaggedImage) -> np.ndarray:
    return _cells(image, (_THUMBNAIL, _THUMBNAIL)).mean(axis=2).ravel()


def _cells(image: TaggedImage, size: tuple[int, int]) -> np.ndarray:
    """(rows, columns, 3): the photo squeezed to this size, whatever its shape."""
    photo = read_image(image.path, at_least=(_CELL_PIXELS * size[0], _CELL_PIXELS * size[1]))
    return np.asarray(photo.resize(size, Image.Resampling.BILINEAR), np.float32)
