"""The CPU loops of `area_pool`, on a summed-area table.

Between the corners of cells the table is bilinear, so a bin's sum is exact from four readings, whatever its
size. The table is float64, because a small bin is the difference of large sums.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable


class TablePool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, boxes: Tensor, size: int) -> Tensor:
        maps = _wide(features.permute(0, 2, 3, 1))
        ctx.shape, ctx.boxes = maps.shape, boxes.detach().double().contiguous().numpy()
        pooled = np.empty((*boxes.shape[:2], size, size, maps.shape[-1]), maps.dtype)
        _pool(maps, ctx.boxes, pooled)
        return torch.from_numpy(pooled).to(features.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        wide = _wide(grad)
        grad_maps = np.empty(ctx.shape, wide.dtype)
        _unpool(wide, ctx.boxes, grad_maps)
        return torch.from_numpy(grad_maps).to(grad.dtype).permute(0, 3, 1, 2), None, None


def _wide(tensor: Tensor) -> np.ndarray:
    """numba has no bf16."""
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32)).contiguous().numpy()


@njit(nogil=True, cache=True)
def _edge(start: float, end: float, share: float, cells: int) -> tuple[int, float]:
    """The cell that an edge falls in, and how far into it."""
    position = start + share * (end - start)
    position = min(position, cells) if position > 0 else 0.0  # a NaN must not become an index
    cell = min(int(position), cells - 1)
    return cell, position - cell


@njit(nogil=True, cache=True)
def _inverse_bin_area(box: np.ndarray, size: int) -> float:
    width, height = box[2] - box[0], box[3] - box[1]
    return size * size / (width * height) if width > 0 and height > 0 else 0.0


@njit(nogil=True, cache=True)
def _accumulate(table: np.ndarray) -> None:
    h, w, D = table.shape
    for y, x in np.ndindex(h, w - 1):
        for d in range(D):
            table[y, x + 1, d] += table[y, x, d]
    for y, x in np.ndindex(h - 1, w):
        for d in range(D):
            table[y + 1, x, d] += table[y, x, d]


@njit(nogil=True, cache=True)
def _pool(maps: np.ndarray, boxes: np.ndarray, pooled: np.ndarray) -> None:
    B, h, w, D = maps.shape
    size = pooled.shape[2]
    sums = np.empty((size + 1, size + 1, D))  # at the corners of one box's bins
    for b in range(B):
        table = np.zeros((h + 1, w + 1, D))
        for y, x in np.ndindex(h, w):
            for d in range(D):
                table[y + 1, x + 1, d] = maps[b, y, x, d]
        _accumulate(table)
        for n, box in enumerate(boxes[b]):
            for i, j in np.ndindex(size + 1, size + 1):
                (y, v), (x, u) = _edge(box[1], box[3], i / size, h), _edge(box[0], box[2], j / size, w)
                for d in range(D):
                    above = (1 - u) * table[y, x, d] + u * table[y, x + 1, d]
                    below = (1 - u) * table[y + 1, x, d] + u * table[y + 1, x + 1, d]
                    sums[i, j, d] = (1 - v) * above + v * below
            scale = _inverse_bin_area(box, size)
            for i, j in np.ndindex(size, size):
                for d in range(D):
                    left, right = sums[i + 1, j, d] - sums[i, j, d], sums[i + 1, j + 1, d] - sums[i, j + 1, d]
                    pooled[b, n, i, j, d] = scale * (right - left)


@njit(nogil=True, cache=True)
def _unpool(grad: np.ndarray, boxes: np.ndarray, grad_maps: np.ndarray) -> None:
    """The transpose of `_pool`. Its table runs from the far corner, so that the same accumulation serves."""
    B, h, w, D = grad_maps.shape
    size = grad.shape[2]
    bins, corner = np.zeros((size + 2, size + 2, D)), np.empty(D)  # one box's bins, in a border of zeros
    for b in range(B):
        table = np.zeros((h + 1, w + 1, D))
        for n, box in enumerate(boxes[b]):
            scale = _inverse_bin_area(box, size)
            for i, j in np.ndindex(size, size):
                for d in range(D):
                    bins[i + 1, j + 1, d] = scale * grad[b, n, i, j, d]
            for i, j in np.ndindex(size + 1, size + 1):
                (y, v), (x, u) = _edge(box[1], box[3], i / size, h), _edge(box[0], box[2], j / size, w)
                for d in range(D):
                    corner[d] = bins[i, j, d] - bins[i, j + 1, d] - bins[i + 1, j, d] + bins[i + 1, j + 1, d]
                for dy, dx in np.ndindex(2, 2):
                    share = (v if dy else 1 - v) * (u if dx else 1 - u)
                    entry = table[h - y - dy, w - x - dx]
                    for d in range(D):
                        entry[d] += share * corner[d]
        _accumulate(table)
        for y, x in np.ndindex(h, w):
            for d in range(D):
                grad_maps[b, y, x, d] = table[h - 1 - y, w - 1 - x, d]
