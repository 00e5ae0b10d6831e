"""What the judge learns from: a photo's drawn boxes, or else its own picks among the photo's tags."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from casd.data.dataset import Objects, TaggedImage
from casd.labelling.candidates.picking import Choices
from casd.modeling.boxes import pairwise_iou

TARGET_IOUS = 0.4, 0.7  # between these, a candidate's target rises from 0 to 1
TOUCHING = 0.05  # IoU
BACKGROUND_LEVEL = 0.5
# A tagged photo gives its best candidates for its tags, the best for any class, and a few at random.
BEST_TAGGED, BEST_OVERALL, RANDOM = 32, 8, 8


class Described(NamedTuple):
    """A photo's candidates, as the judge sees them."""

    tags: tuple[int, ...]
    boxes: Tensor  # (N, 4)
    features: Tensor  # (N, F)
    priors: Tensor  # (N, K) logits


class Examples(NamedTuple):
    """M candidates, and what each should score for each class."""

    features: Tensor  # (M, F)
    priors: Tensor  # (M, K)
    targets: Tensor  # (M, K) from 0 to 1
    weights: Tensor  # (M, K)


class Truth(NamedTuple):
    """What the user drew on one photo."""

    boxes: Tensor  # (n, 4)
    classes: Tensor  # (n,)
    is_sure: Tensor  # (n,) bool; false for a crowd or a difficult object

    @classmethod
    def of(cls, objects: Objects, image: TaggedImage) -> Self:
        boxes = torch.tensor(objects.boxes).float() / torch.tensor([image.width, image.height] * 2)
        return cls(boxes, torch.tensor(objects.classes), torch.tensor(~objects.difficult))

    def overlaps(self, boxes: Tensor, num_classes: int, sure: bool = True) -> Tensor:
        """(N, K): each box's best IoU with a sure, or else a doubtful, object of each class."""
        rows = self.is_sure == sure
        return _best_overlaps(boxes, self.boxes[rows], self.classes[rows], num_classes)


def drawn_examples(photo: Described, truth: Truth, logits: Tensor, most: int) -> Examples:
    """The `most` candidates that teach most: those on an object, then those that score highest."""
    num_classes = logits.shape[1]
    targets = _targets(truth.overlaps(photo.boxes, num_classes))
    is_known = (targets > 0) | (truth.overlaps(photo.boxes, num_classes, sure=False) < TARGET_IOUS[0])
    rows = logits.amax(1).masked_fill(targets.any(1), torch.inf).topk(min(most, len(logits))).indices
    return Examples(photo.features[rows], photo.priors[rows], targets[rows], is_known[rows].float())


def tagged_examples(
    photo: Described, logits: Tensor, levels: Tensor, picks: Choices, rng: np.random.Generator
) -> Examples:
    """A box that half fits a pick is a negative, which teaches the judge to tell a whole from its parts.

    One that scores well away from every pick may be a missed object, and teaches nothing.
    """
    best_tagged = [levels.amax(1).argsort(descending=True)[:BEST_TAGGED]] if photo.tags else []
    best_overall = logits.amax(1).argsort(descending=True)[:BEST_OVERALL]
    at_random = torch.from_numpy(rng.integers(len(logits), size=RANDOM))
    rows = torch.cat([*best_tagged, best_overall, at_random]).unique()

    sure = picks.is_sure
    overlaps = _best_overlaps(photo.boxes[rows], picks.boxes[sure], picks.columns[sure], len(photo.tags))
    targets, weights = torch.zeros_like(logits[rows]), torch.ones_like(logits[rows])
    targets[:, list(photo.tags)] = _targets(overlaps)
    weights[:, list(photo.tags)] = ((overlaps > TOUCHING) | (levels[rows] < BACKGROUND_LEVEL)).float()
    return Examples(photo.features[rows], photo.priors[rows], targets, weights)


def _best_overlaps(boxes: Tensor, objects: Tensor, columns: Tensor, num_columns: int) -> Tensor:
    ious = pairwise_iou(boxes, objects)
    return torch.zeros(len(boxes), num_columns).scatter_reduce(1, columns.expand_as(ious), ious, "amax")


def _targets(overlaps: Tensor) -> Tensor:
    low, high = TARGET_IOUS
    return ((overlaps - low) / (high - low)).clamp(0, 1)
