"""Telling whether two runs have the same data."""

import hashlib
from collections.abc import Sequence

from casd.cache import content_key
from casd.data.dataset import Dataset, TaggedImage
from casd.data.readers.entries import class_name
from casd.data.seeds import Drawn
from casd.parallel import spread
from casd.progress import progress


def content_keys(images: Sequence[TaggedImage]) -> list[str]:
    return list(
        progress(spread(lambda image: content_key(image.path), images), "Reading photos", len(images))
    )


def data_fingerprint(dataset: Dataset, drawn: Drawn) -> str:
    """Changes with the photos, their tags or their drawn boxes, and not with any order, name or place."""
    names = [class_name(name) for name in dataset.classes]

    def describe(key: str, image: TaggedImage) -> str:
        boxes = None
        if objects := drawn.get(image.path):
            columns = [names[k] for k in objects.classes], objects.boxes.tolist(), objects.difficult.tolist()
            boxes = sorted(zip(*columns, strict=True))
        return repr([key, sorted(names[tag] for tag in image.tags), boxes])

    photos = sorted(map(describe, content_keys(dataset.images), dataset.images, strict=True))
    return hashlib.sha256(repr(photos).encode()).hexdigest()
