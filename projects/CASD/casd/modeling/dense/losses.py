"""The two losses of both stages. A score is trained to say how good its box is, not only what is in it."""

import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

MIN_MASS = 8.0  # of the positives that a loss is divided by, so that a nearly empty pass takes no huge step


def quality_focal_loss(logits: Tensor, targets: Tensor, weights: Tensor, max_focus: Tensor) -> Tensor:
    """Cross-entropy with targets in [0, 1], which fades as a score nears its target. Summed.

    Among seeds that may be wrong, the hardest examples are the wrong ones: `max_focus` caps their emphasis.
    """
    errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    focus = (logits.sigmoid() - targets).square().clamp(max=max_focus)
    return (errors * focus * weights).sum()


def box_loss(boxes: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """One minus the generalised IoU. Summed."""
    return (generalized_box_iou_loss(boxes, targets) * weights).sum()
