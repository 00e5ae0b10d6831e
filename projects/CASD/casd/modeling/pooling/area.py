"""Exact average pooling of boxes: two matrix products on a GPU, and a summed-area table on a CPU."""

import torch
from torch import Tensor


def bin_weights(start: Tensor, end: Tensor, size: int, cells: int) -> Tensor:
    """Cut intervals (...) into `size` equal bins: each bin's share in each cell, (..., size, cells)."""
    step = ((end - start) / size).clamp(min=0)[..., None, None]
    cell = torch.arange(cells, dtype=start.dtype, device=start.device)
    edge = torch.arange(size + 1, dtype=start.dtype, device=start.device)[:, None]
    covered = (start[..., None, None] - cell + edge * step).clamp_(0, 1)
    return covered.diff(dim=-2).div_(step.clamp(min=1e-12))


def area_pool(features: Tensor, boxes: Tensor, size: int) -> Tensor:
    """The mean of a piecewise-constant map over each of `size` x `size` bins of each box.

    The part of a bin outside the map counts as zeros, and an empty box gives zeros.

    Args:
        features: (B, D, h, w). The result has their type, under autocast too, and is differentiable in them.
        boxes: (B, N, 4) float32, in cells: cell (y, x) spans [x, x + 1] x [y, y + 1].

    Returns:
        (B, N, size, size, D), rows before columns.
    """
    if features.is_cuda:
        return pool_by_products(features, boxes, size)
    from casd.modeling.pooling.area_numba import TablePool  # numba is slow to load

    return TablePool.apply(features, boxes, size)


def pool_by_products(features: Tensor, boxes: Tensor, size: int) -> Tensor:
    B, D, h, w = features.shape
    N = boxes.shape[1]
    x1, y1, x2, y2 = boxes.detach().unbind(-1)
    across = bin_weights(x1, x2, size, w).to(features.dtype)
    down = bin_weights(y1, y2, size, h).to(features.dtype)
    with torch.autocast(features.device.type, enabled=False):
        # Columns first: most photos are wider than high, so this leaves the smaller intermediate.
        strips = across.view(B, N * size, w) @ features.permute(0, 3, 1, 2).reshape(B, w, D * h)
        bins = strips.view(B, N, size * D, h) @ down.mT
    return bins.view(B, N, size, D, size).permute(0, 1, 4, 2, 3).contiguous()
