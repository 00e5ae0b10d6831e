"""Batched box geometry. A box is continuous x1, y1, x2, y2; an empty one overlaps nothing."""

import torch
from torch import Tensor


def area(boxes: Tensor) -> Tensor:
    """(..., 4) -> (...)."""
    width, height = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).unbind(-1)
    return width * height


def pairwise_intersection(a: Tensor, b: Tensor) -> Tensor:
    """(..., N, 4) and (..., M, 4) -> the area that each pair shares, (..., N, M)."""
    # With the coordinate outermost, the inner loops run over whole rows: several times faster on the CPU.
    a, b = a.mT[..., :, None], b.mT.contiguous()[..., None, :]
    sides = torch.minimum(a[..., 2:, :, :], b[..., 2:, :, :]) - torch.maximum(
        a[..., :2, :, :], b[..., :2, :, :]
    )
    width, height = sides.clamp_(min=0).unbind(-3)
    return width * height


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """(..., N, 4) and (..., M, 4) -> intersection over union, (..., N, M); 0 where both are empty."""
    shared = pairwise_intersection(a, b)
    union = area(a)[..., :, None] + area(b)[..., None, :] - shared
    return shared / union.clamp_(min=torch.finfo(union.dtype).tiny)


def scale_boxes(boxes: Tensor, factor: float) -> Tensor:
    """Multiply the sides of boxes (..., 4) by `factor`, about their centres."""
    margin = (boxes[..., 2:] - boxes[..., :2]) * ((factor - 1) / 2)
    return torch.cat([boxes[..., :2] - margin, boxes[..., 2:] + margin], dim=-1)
