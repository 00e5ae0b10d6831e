"""The second stage: it looks at each proposal as a whole, scores it again and corrects its edges."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from casd.modeling.boxes import pairwise_iou, scale_boxes
from casd.modeling.dense.layers import Output
from casd.modeling.dense.losses import MIN_MASS, box_loss, quality_focal_loss
from casd.modeling.dense.neck import Maps
from casd.modeling.dense.targets import Targets

BINS = 7  # along each side of a pooled box
BIN_CHANNELS = 32
SURROUND = 1.4  # the box is grown by this, so that its edges lie among the bins
CORE = 0.8  # and shrunk by this for the mean of what is in it
MIN_SIDE = 0.2  # patches
STEP = 0.2  # of a side, for an output of 1
POSITIVE_IOU = 0.4
DOUBTFUL_IOU = 0.3
QUALITY_IOUS = 0.3, 0.8  # between these, the target score rises from 0 to 1


class RegionHead(nn.Module):
    def __init__(self, channels: int, fine_channels: int, width: int, num_classes: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(fine_channels, BIN_CHANNELS)
        self.read_bins = nn.Linear(BINS**2 * BIN_CHANNELS, width)
        self.read_core = nn.Linear(channels, width)
        self.hidden = nn.Linear(width, width)
        self.classify = Output(width, num_classes, bias=-3.0)
        self.move_edges = Output(width, 4)

    def forward(self, maps: Maps, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, R, K) and better boxes, for boxes (B, R, 4)."""
        bins = pool_bins(self.narrow(maps.fine), 2 * scale_boxes(boxes, SURROUND), BINS)
        core = pool_mean(maps.coarse, scale_boxes(boxes, CORE))
        features = (self.read_bins(bins) + self.read_core(core)).relu()
        features = features + self.hidden(features).relu()
        sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=MIN_SIDE).repeat(1, 1, 2)
        return self.classify(features), boxes + STEP * sides * self.move_edges(features)


def pool_bins(features: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """(B, H, W, D) and boxes (B, R, 4) in its cells -> the mean of each bin, (B, R, bins * bins * D).

    Two matrix products, which are faster than RoIAlign on a CPU and leave the boxes in float32.
    """
    across, down = _shares(features, boxes, bins)
    rows = (down.flatten(1, 2) @ features.flatten(2)).unflatten(1, (-1, bins))  # (B, R, bins, W * D)
    columns = rows.unflatten(3, features.shape[2:]).transpose(2, 3).flatten(3)  # (B, R, W, bins * D)
    return (across @ columns).flatten(2)


def pool_mean(features: Tensor, boxes: Tensor) -> Tensor:
    """As `pool_bins` with one bin, (B, R, D)."""
    across, down = _shares(features, boxes, 1)
    return (down.mT * across).flatten(2) @ features.flatten(1, 2)


def _shares(features: Tensor, boxes: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The share of each bin that each column (B, R, bins, W) and row (B, R, bins, H) covers."""

    def along(start: Tensor, end: Tensor, cells: int) -> Tensor:
        step = ((end - start) / bins)[..., None, None]
        middles = start[..., None, None] + step * (torch.arange(bins, device=boxes.device)[:, None] + 0.5)
        length = step.clamp(min=1)  # a bin smaller than a cell interpolates
        distances = (middles - (torch.arange(cells, device=boxes.device) + 0.5)).abs()
        return (((length + 1) / 2 - distances).clamp(0, 1) / length).to(features.dtype)

    x1, y1, x2, y2 = boxes.unbind(-1)
    return along(x1, x2, features.shape[2]), along(y1, y2, features.shape[1])


def region_losses(
    proposals: Tensor, logits: Tensor, moved: Tensor, targets: Targets
) -> tuple[Tensor, Tensor]:
    """The class loss and the box loss. A proposal learns from the seed that it overlaps most."""
    overlap, owners = pairwise_iou(proposals, targets.boxes).max(2)
    boxes, classes, weights = targets.take(owners)
    low, high = QUALITY_IOUS
    quality = F.one_hot(classes, logits.shape[2]) * ((overlap - low) / (high - low)).clamp(0, 1)[..., None]
    is_positive = overlap > POSITIVE_IOU
    background = targets.background_weights(pairwise_iou(proposals, targets.doubtful).amax(2) > DOUBTFUL_IOU)
    class_weights = torch.where(is_positive[..., None], weights[..., None], background)
    box_weights = weights * is_positive
    total = box_weights.sum().clamp(min=MIN_MASS)
    return (
        quality_focal_loss(logits, quality, class_weights, targets.max_focus) / total,
        box_loss(moved, boxes, box_weights * targets.box_weight) / total,
    )
