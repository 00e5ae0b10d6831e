"""Choosing the photos of an export to hold out for validation."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from casd.cache import content_key
from casd.data.dataset import TaggedImage


def held_out(images: Sequence[TaggedImage], share: float) -> set[int]:
    """The rows of about `share` of the images, and of at least one.

    The choice follows the photos' contents, so it is the same every time and copies stay together. A class's
    last training photo is taken only if nothing else can be.
    """
    if not share:
        return set()
    copies = defaultdict(list)
    for row, image in enumerate(images):
        copies[content_key(image.path)].append(row)
    groups = [copies[key] for key in sorted(copies)]
    tags = [Counter(tag for row in group for tag in images[row].tags) for group in groups]

    left = Counter(tag for image in images for tag in image.tags)
    wanted = max(1, round(share * len(images)))
    rows: set[int] = set()
    for group, taken in zip(groups, tags, strict=True):
        spare = all(left[tag] > count for tag, count in taken.items())
        if spare and len(rows) < wanted and len(rows) + len(group) < len(images):
            rows.update(group)
            left.subtract(taken)
    return rows or set(groups[0] if len(groups) > 1 else [])
