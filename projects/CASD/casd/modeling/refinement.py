"""OICR: from picks to a label for every proposal, and the losses on those labels.

Shape letters as in roi_heads.py. Each loss is (B, V).
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from casd.data.sample import Batch
from casd.modeling.boxes import area, pairwise_intersection, pairwise_iou
from casd.modeling.mining import Picks


class Targets(NamedTuple):
    labels: Tensor  # (B, N); the background is class C
    weights: Tensor  # (B, N)
    pick_rows: Tensor  # (B, N), the row of each proposal's pick
    boxes: Tensor  # (B, N, 4), where each should move
    positive: Tensor  # (B, N) bool
    negative: Tensor  # (B, N) bool
    regressed: Tensor  # (B, N) bool


@dataclass(frozen=True)
class Assigner:
    """Every proposal takes the pick that it overlaps most."""

    num_classes: int
    positive_iou: float = 0.5
    negative_iou: tuple[float, float] = (0.0, 0.5)
    weight_by_pick: bool = True
    regress_to_mean: bool = False
    box_iou: float = 1.0

    def __call__(self, batch: Batch, picks: Picks, pick_boxes: Tensor) -> Targets:
        is_pick = picks.tag >= 0
        overlaps = pairwise_iou(batch.boxes, pick_boxes)
        iou, rows = overlaps.masked_fill(~is_pick[:, None], -1).max(-1)
        # An image with no tags is all background. One with tags but no picks teaches nothing.
        untagged = ~batch.is_tag.any(-1, keepdim=True)
        low, high = self.negative_iou
        positive = (iou >= self.positive_iou) & batch.is_proposal
        negative = (((iou >= low) & (iou < high)) | untagged) & batch.is_proposal & ~positive
        negative &= ~_is_doubtful(batch)

        classes = batch.tags.gather(1, picks.tag.gather(1, rows).clamp(min=0))
        weights = picks.weight.gather(1, rows).clamp(min=0) if self.weight_by_pick else torch.ones_like(iou)
        if self.regress_to_mean:
            members = (overlaps >= self.positive_iou).mT.to(iou.dtype)
            pick_boxes = members @ batch.boxes / members.sum(-1, keepdim=True).clamp(min=1)
        return Targets(
            labels=classes.masked_fill(~positive, self.num_classes),
            weights=weights.masked_fill(untagged, 1),
            pick_rows=rows,
            boxes=pick_boxes.take_along_dim(rows[..., None], 1),
            positive=positive,
            negative=negative,
            regressed=positive | (iou >= self.box_iou),
        )


def _is_doubtful(batch: Batch) -> Tensor:
    """(B, N) bool: the proposals that lie mostly in a doubtful region, and so may not be background."""
    shared = pairwise_intersection(batch.boxes, batch.doubtful).amax(-1)
    return shared > area(batch.boxes) / 2


def draw_rows(allowed: Tensor, count: int, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Up to `count` of the `allowed` rows, by highest `noise`: their indices, and which are real."""
    values, rows = noise.masked_fill(~allowed, -1).topk(min(count, noise.shape[-1]))
    return rows, values >= 0


def select(targets: Targets, counts: tuple[int, int], noise: Tensor) -> Tensor:
    """(B, V, N) bool: at most `counts` positives and negatives for each view. No counts selects them all."""
    if not any(counts):
        return (targets.positive | targets.negative)[:, None].expand_as(noise)
    positive, negative = (
        torch.zeros_like(noise, dtype=torch.bool).scatter_(-1, *draw_rows(allowed[:, None], count, noise))
        for allowed, count in zip((targets.positive, targets.negative), counts, strict=True)
    )
    return positive | negative


def mean_over(values: Tensor, selected: Tensor) -> Tensor:
    """1 / N_k * the sum over the selected proposals."""
    return (values * selected).sum(-1) / selected.sum(-1).clamp(min=1)


def refinement_loss(logits: Tensor, targets: Targets, selected: Tensor, bags: bool = False) -> Tensor:
    """Weighted cross-entropy. With `bags` (PCL), a pick's positives share their mean probability."""
    log_p = logits.log_softmax(-1).take_along_dim(targets.labels[:, None, :, None], -1)[..., 0]
    if bags:
        members = selected & targets.positive[:, None]
        log_p = torch.where(members, _log_bag_mean(log_p, targets.pick_rows[:, None], members), log_p)
    return mean_over(-targets.weights[:, None] * log_p, selected)


def _log_bag_mean(log_p: Tensor, bag: Tensor, members: Tensor) -> Tensor:
    bag = bag.expand_as(log_p)

    def over_bag(values: Tensor, reduction: str) -> Tensor:
        return (
            torch.zeros_like(values)
            .scatter_reduce(-1, bag, values, reduction, include_self=False)
            .gather(-1, bag)
        )

    peak = over_bag(log_p.detach().masked_fill(~members, -torch.inf), "amax").masked_fill(~members, 0)
    # A bag of one totals exactly 1, where a clamp would pass no gradient.
    total = over_bag((log_p - peak).exp() * members, "sum").where(members, 1)
    return peak + (total / over_bag(members.to(log_p.dtype), "sum").clamp(min=1)).log()


def box_loss(deltas: Tensor, wanted: Tensor, targets: Targets, selected: Tensor, beta: float) -> Tensor:
    """Smooth L1 between regressed rows' `deltas` (B, V, N, 1 or C, 4) and the `wanted` ones (B, N, 4)."""
    column = targets.labels.clamp(max=deltas.shape[-2] - 1)
    deltas = deltas.take_along_dim(column[:, None, :, None, None], -2)[..., 0, :]
    errors = F.smooth_l1_loss(deltas, wanted[:, None].expand_as(deltas), beta=beta, reduction="none").sum(-1)
    return mean_over(errors * (targets.weights * targets.regressed)[:, None], selected)
