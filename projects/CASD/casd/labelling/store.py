"""Seeds on disk: JSON files in one folder, each holding the photos that were labelled together."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from casd.cache import content_key
from casd.data.dataset import TaggedImage
from casd.data.seeds import Seeds
from casd.errors import InputError
from casd.files import write_text


class SeedStore:
    """A photo is found by its content and its tags, wherever it is kept."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder = folder
        self.classes = classes

    def read(self, images: Sequence[TaggedImage]) -> list[Seeds | None]:
        """Each photo's seeds, or None where it has not been labelled."""
        label = {name: k for k, name in enumerate(self.classes)}
        stored = {}
        for path in sorted(self.folder.glob("*.json")):
            try:
                for entry in json.loads(path.read_bytes()):
                    classes = np.array([label[name] for name in entry["classes"]])
                    seeds = Seeds(entry["boxes"], classes, entry["weights"], entry["origin"])
                    stored[entry["photo"], *entry["tags"]] = seeds
            except ValueError, KeyError, TypeError:
                raise InputError(
                    f"{path} is damaged. Delete it, and its photos are labelled again."
                ) from None
        return [stored.get((content_key(image.path), *self._names(image.tags))) for image in images]

    def add(self, images: Sequence[TaggedImage], seeds: Sequence[Seeds]) -> None:
        entries = [json.dumps(self._entry(*pair)) for pair in zip(images, seeds, strict=True)]
        text = "[\n" + ",\n".join(entries) + "\n]\n"
        write_text(self.folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json", text)

    def _entry(self, image: TaggedImage, seeds: Seeds) -> dict[str, Any]:
        return {
            "photo": content_key(image.path),
            "name": image.name,
            "tags": self._names(image.tags),
            "boxes": seeds.boxes.tolist(),
            "classes": self._names(seeds.classes.tolist()),
            "weights": seeds.weights.tolist(),
            "origin": seeds.origin,
        }

    def _names(self, labels: Sequence[int]) -> list[str]:
        return [self.classes[label] for label in labels]
