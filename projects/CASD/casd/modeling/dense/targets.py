"""What a training pass should find, from its photos' seeds and tags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from casd.data.sample import Sample, send, stack_padded
from casd.data.seeds import DRAWN
from casd.modeling.boxes import area

MIN_VISIBLE = 0.4  # a seed with less of its area in the crop is a doubtful region


class Targets(NamedTuple):
    """Padded with empty boxes."""

    boxes: Tensor  # (B, M, 4)
    classes: Tensor  # (B, M)
    weights: Tensor  # (B, M)
    box_weight: Tensor  # (B, 1): how far to trust the seeds' edges
    doubtful: Tensor  # (B, D, 4)
    is_tag: Tensor  # (B, K) bool
    background: Tensor  # (B, K): how far to trust that a place with no seed is not of this class
    max_focus: Tensor  # (B, 1, K): see `quality_focal_loss`

    def background_weights(self, is_doubtful: Tensor) -> Tensor:
        """(B, n, K) for places (B, n). Even a doubtful region cannot be of a class that the photo lacks."""
        return self.background[:, None] * ~(is_doubtful[..., None] & self.is_tag[:, None])

    def take(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes, classes and weights of the seeds in `rows` (B, n)."""
        return take_rows(self.boxes, rows), self.classes.gather(1, rows), self.weights.gather(1, rows)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """(B, N, D) and (B, n) -> (B, n, D)."""
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[2]))


class Trust(NamedTuple):
    """How far a photo's seeds are believed. The defaults are for drawn boxes."""

    complete: float = 1.0  # that they miss no object
    edges: float = 1.0
    max_focus: float = 1.0


def build_targets(
    samples: Sequence[Sample], patch: int, num_classes: int, undrawn: Trust, device: torch.device
) -> Targets:
    rows = [_unpadded(sample, patch, num_classes, undrawn) for sample in samples]
    return Targets(*(send(stack_padded(column), device) for column in zip(*rows, strict=True)))


def _unpadded(sample: Sample, patch: int, num_classes: int, undrawn: Trust) -> list[np.ndarray]:
    seeds, (view,) = sample.seeds, sample.views
    whole = sample.place(seeds.boxes)[0] / patch
    boxes = whole.clip(0, np.array(view.size * 2, np.float32) / patch)
    inside, total = (area(torch.from_numpy(each)).numpy() for each in (boxes, whole))
    is_object = seeds.sure & (inside > MIN_VISIBLE * total)

    is_tag = np.isin(np.arange(num_classes), sample.image.tags)
    background = np.where(is_tag, 0, 1).astype(np.float32)  # a tag with no seed could be anywhere
    trust = Trust() if seeds.origin == DRAWN else undrawn
    background[seeds.classes] = trust.complete
    max_focus = np.where(is_tag, trust.max_focus, 1).astype(np.float32)[None]
    objects = [values[is_object] for values in (boxes, seeds.classes, seeds.weights)]
    doubtful = boxes[~is_object & (inside > 0)]
    return [*objects, np.array([trust.edges], np.float32), doubtful, is_tag, background, max_focus]
