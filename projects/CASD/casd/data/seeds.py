"""Seeds: the boxes that a detector trains on in place of annotations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from casd.data.dataset import Objects

DRAWN = "drawn"

Drawn = Mapping[Path, Objects]  # every object of the photos that the user has boxed, by the photo's path


@dataclass(frozen=True)
class Seeds:
    """One photo's seeds. A weight of 0 marks a doubtful region, which is neither object nor background."""

    boxes: np.ndarray = field(default_factory=partial(np.zeros, (0, 4)))  # (n, 4) in the photo's pixels
    classes: np.ndarray = field(default_factory=partial(np.zeros, 0))  # (n,) among the photo's tags
    weights: np.ndarray = field(default_factory=partial(np.zeros, 0))  # (n,) from 0 to 1
    origin: str = ""  # DRAWN, or the labeller's name

    def __post_init__(self) -> None:
        """Takes lists and arrays of any type, and keeps float32 and int64."""
        object.__setattr__(self, "boxes", np.asarray(self.boxes, np.float32).reshape(-1, 4))
        object.__setattr__(self, "classes", np.asarray(self.classes, np.int64))
        object.__setattr__(self, "weights", np.asarray(self.weights, np.float32))
        if not len(self.boxes) == len(self.classes) == len(self.weights):
            raise ValueError("Seeds need one class and one weight for each box.")

    @classmethod
    def from_drawn(cls, objects: Objects) -> Self:
        """A box marked as difficult or as a crowd is a doubtful region."""
        return cls(objects.boxes, objects.classes, ~objects.difficult, DRAWN)

    @property
    def sure(self) -> np.ndarray:
        """(n,) bool: the objects, as against the doubtful regions."""
        return self.weights > 0
