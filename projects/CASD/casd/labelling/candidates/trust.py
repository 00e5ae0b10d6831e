"""How much the judge may learn from its own picks in the photos that have only tags."""

from collections.abc import Sequence

import torch
from torch import Tensor

from casd.labelling.candidates.examples import Truth
from casd.labelling.candidates.picking import Choices
from casd.labelling.fitting import clarity

RIGHT_IOU = 0.5
TRUSTED_PRECISIONS = 0.6, 0.8  # between these, trust rises from 0 to 1


def tag_clarities(tags: Sequence[tuple[int, ...]], num_classes: int, power: float) -> Tensor:
    """(photos, K). A class's weights have a mean of 1 over its photos, and are 1 in the others."""
    weights = torch.full((len(tags), num_classes), torch.nan)
    for row, columns in enumerate(tags):
        weights[row, list(columns)] = clarity(columns, power)
    return (weights / weights.nanmean(0)).nan_to_num(1)


def trust_in_picks(drawn: Sequence[tuple[Choices, tuple[int, ...], Truth]], num_classes: int) -> Tensor:
    """(K,) from 0 to 1, by the share of a class's picks that are right. Each photo gives its tags too."""
    right, total = torch.zeros(num_classes), torch.ones(num_classes)  # one pick in doubt, as few prove little
    for picks, tags, truth in drawn:
        classes = torch.tensor(tags, dtype=torch.int64)[picks.columns[picks.is_sure]]
        overlaps = truth.overlaps(picks.boxes[picks.is_sure], num_classes).gather(1, classes[:, None])
        right += classes[overlaps[:, 0] > RIGHT_IOU].bincount(minlength=num_classes)
        total += classes.bincount(minlength=num_classes)
    low, high = TRUSTED_PRECISIONS
    return ((right / total - low) / (high - low)).clamp(0, 1)
