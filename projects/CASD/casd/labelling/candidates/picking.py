"""From the scores of a photo's candidates to its objects."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import batched_nms

MOST_PER_TAG = 128  # candidates, before NMS


class Scale(NamedTuple):
    """Each class's ordinary and best score. Logits differ too much between classes to share a threshold."""

    floor: Tensor  # (K,)
    top: Tensor  # (K,)

    @classmethod
    def fit(cls, scores: Sequence[Tensor], tags: Sequence[tuple[int, ...]], num_classes: int) -> Self:
        """`scores` are (N, T) for each photo."""
        table = torch.full((2, len(scores), num_classes), torch.nan)
        for row, (logits, columns) in enumerate(zip(scores, tags, strict=True)):
            table[:, row, list(columns)] = torch.stack([logits.median(0).values, logits.amax(0)])
        return cls(*table.nanmedian(1).values)

    def levels(self, logits: Tensor, tags: tuple[int, ...]) -> Tensor:
        """(N, T): 0 at the floor, and 1 midway between the class's top and this photo's."""
        floor, top, own_top = self.floor[list(tags)], self.top[list(tags)], logits.amax(0)
        is_unseen = floor.isnan()  # none of the class's photos was among those fitted on
        floor, top = (
            torch.where(is_unseen, logits.median(0).values, floor),
            torch.where(is_unseen, own_top, top),
        )
        return (logits - floor) / ((top + own_top) / 2 - floor).clamp(min=1e-3)


class Picks(NamedTuple):
    boxes: Tensor  # (n, 4)
    columns: Tensor  # (n,) into the photo's tags
    levels: Tensor  # (n,)
    is_sure: Tensor  # (n,) bool; the others are doubtful


def pick(boxes: Tensor, levels: Tensor, settings: CfgNode) -> Picks:
    """Each tag's peaks. Its best box is always sure, as the tag says that there is one."""
    is_real = (boxes[:, 2:] > boxes[:, :2]).all(1, keepdim=True)
    top = levels.where(is_real, -torch.inf).topk(min(MOST_PER_TAG, len(boxes)), 0)
    values = top.values
    values[0] = values[0].clamp(min=settings.SEED_LEVEL)
    ranks, columns = (values >= settings.DOUBT_LEVEL).nonzero().T
    boxes, values = boxes[top.indices[ranks, columns]], values[ranks, columns]
    kept = batched_nms(boxes, values, columns, settings.NMS_IOU)
    return Picks(boxes[kept], columns[kept], values[kept], values[kept] >= settings.SEED_LEVEL)
