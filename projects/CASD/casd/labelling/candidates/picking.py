"""From the scores of a photo's candidates to its objects."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import batched_nms

from casd.modeling.boxes import area, pairwise_intersection, pairwise_iou

MOST_PER_TAG = 128  # candidates, before NMS
VOTER_IOU, VOTE_SHARPNESS = 0.55, 5.0  # a peak's box is the mean of those like it, the better ones most
INSIDE = 0.8  # of the inner box's area
MEMBER_MARGIN = 0.15  # levels
SMALLEST_MEMBER, GROUP_FILL = 0.05, 0.4  # of a group's area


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


class Choices(NamedTuple):
    """Best first."""

    boxes: Tensor  # (n, 4)
    columns: Tensor  # (n,) into the photo's tags
    levels: Tensor  # (n,)
    is_sure: Tensor  # (n,) bool; the others are doubtful


def pick(boxes: Tensor, levels: Tensor, settings: CfgNode) -> Choices:
    """Each tag's peaks. Its best box is always sure, as the tag says that there is one."""
    is_real = (boxes[:, 2:] > boxes[:, :2]).all(1, keepdim=True)
    values, rows = levels.where(is_real, -torch.inf).topk(min(MOST_PER_TAG, len(boxes)), 0)
    values[0] = values[0].clamp(min=settings.SEED_LEVEL)
    ranks, columns = (values >= min(settings.DOUBT_LEVEL, settings.SEED_LEVEL)).nonzero().T
    boxes, values = boxes[rows[ranks, columns]], values[ranks, columns]
    peaks = batched_nms(boxes, values, columns, settings.NMS_IOU)

    is_voter = (pairwise_iou(boxes[peaks], boxes) > VOTER_IOU) & (columns[peaks, None] == columns)
    votes = (VOTE_SHARPNESS * values).where(is_voter, -torch.inf).softmax(1)
    picks = Choices(votes @ boxes, columns[peaks], values[peaks], values[peaks] >= settings.SEED_LEVEL)
    is_group = _groups(picks)
    return Choices(*(field[~is_group] for field in picks))


def doubt_parts(picks: Choices) -> Choices:
    """A pick inside a better one of its class may be a part of it, or an object in front of it."""
    is_part = (_holds(picks) & picks.is_sure[:, None]).triu(1).any(0)
    return picks._replace(is_sure=picks.is_sure & ~is_part)


def _groups(picks: Choices) -> Tensor:
    """(n,) bool: the picks that are largely filled by several others, which score nearly as well."""
    holds, areas = _holds(picks), area(picks.boxes)
    is_rival = picks.is_sure & (picks.levels > picks.levels[:, None] - MEMBER_MARGIN)
    members = holds & is_rival & (areas > SMALLEST_MEMBER * areas[:, None])
    outermost = (members & (members.float() @ holds.float() == 0)).float()
    return (outermost.sum(1) >= 2) & (outermost @ areas > GROUP_FILL * areas)


def _holds(picks: Choices) -> Tensor:
    """(n, n) bool: the column's pick lies in the row's, which is larger and of the same class."""
    areas = area(picks.boxes)
    is_inside = pairwise_intersection(picks.boxes, picks.boxes) > INSIDE * areas
    return is_inside & (areas[:, None] > areas) & (picks.columns[:, None] == picks.columns)
