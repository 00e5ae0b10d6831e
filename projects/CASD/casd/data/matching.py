"""Finding the same photo again, after a labelling tool has renamed, re-encoded or resized it.

A wrong match would put boxes on another scene, while a missed one only adds a photo. So doubt means no match.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from casd.cache import content_key
from casd.data.dataset import TaggedImage
from casd.data.images import read_image
from casd.progress import progress

_THUMBNAIL = 16  # cells a side, for the shortlist
_SHORTLIST = 12
_THUMBNAIL_ERROR = 6.0  # root mean square, in grey levels
_CELL_PIXELS = 6  # the close look averages so many a side, which hides re-encoding and keeps small objects
_MAX_CELLS = 192
_WORST_CELL = 24.0  # grey levels
_ERROR_TO_CONTRAST = 0.2
_CLEAR_LEAD = 2.0  # how many times further the second candidate must be


def same_photos(wanted: Sequence[TaggedImage], among: Sequence[TaggedImage]) -> list[list[int]]:
    """For each wanted photo, the rows that hold it: none, one, or several where `among` has exact copies."""
    by_size = defaultdict(list)
    for row, image in enumerate(among):
        by_size[image.path.stat().st_size].append(row)

    def copies(image: TaggedImage) -> list[int]:
        rows = by_size.get(image.path.stat().st_size, [])
        return [row for row in rows if content_key(among[row].path) == content_key(image.path)]

    matches = list(map(copies, wanted))
    if all(matches):
        return matches
    with ThreadPoolExecutor() as pool:
        thumbnails = np.array(list(progress(pool.map(_thumbnail, among), "Looking at photos", len(among))))
    for k in progress([k for k, rows in enumerate(matches) if not rows], "Matching photos"):
        errors = np.sqrt(np.square(thumbnails - _thumbnail(wanted[k])).mean(axis=1))
        shortlist = [among[row] for row in np.argsort(errors)[:_SHORTLIST] if errors[row] < _THUMBNAIL_ERROR]
        if original := _unmistakable(wanted[k], shortlist):
            matches[k] = copies(original)
    return matches


def _unmistakable(image: TaggedImage, candidates: Sequence[TaggedImage]) -> TaggedImage | None:
    distinct = {content_key(candidate.path): candidate for candidate in candidates}.values()
    ranked = sorted(
        ((_distance(image, candidate), candidate) for candidate in distinct), key=lambda pair: pair[0]
    )
    if not ranked or ranked[0][0] > 1:
        return None
    is_alone = len(ranked) == 1 or ranked[1][0] > min(1, _CLEAR_LEAD * ranked[0][0])
    return ranked[0][1] if is_alone else None


def _distance(first: TaggedImage, second: TaggedImage) -> float:
    """Above 1 for different photos.

    Those from a fixed camera agree everywhere but in one spot, and faint textures differ only a little
    everywhere. So both the worst cell and the error against the contrast count.
    """
    sides = np.minimum((first.width, first.height), (second.width, second.height))
    columns, rows = (sides // _CELL_PIXELS).clip(_THUMBNAIL, _MAX_CELLS).tolist()
    one, other = _cells(first, (columns, rows)), _cells(second, (columns, rows))
    difference = np.abs(one - other) @ np.array([0.3, 0.5, 0.2])  # JPEG keeps brightness best
    contrast = max(float(other.std(axis=(0, 1)).mean()), 1e-6)
    error = float(np.sqrt(np.square(difference).mean()))
    return max(difference.max() / _WORST_CELL, error / contrast / _ERROR_TO_CONTRAST)


def _thumbnail(image: TaggedImage) -> np.ndarray:
    return _cells(image, (_THUMBNAIL, _THUMBNAIL)).mean(axis=2).ravel()


def _cells(image: TaggedImage, size: tuple[int, int]) -> np.ndarray:
    """(rows, columns, 3): the photo squeezed to this size, whatever its shape."""
    photo = read_image(image.path, at_least=(_CELL_PIXELS * size[0], _CELL_PIXELS * size[1]))
    return np.asarray(photo.resize(size, Image.Resampling.BILINEAR), np.float32)
