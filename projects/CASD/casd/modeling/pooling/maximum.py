"""RoIPool on channels-last maps, with an optional hole in each box.

The geometry is worked out here. `max_numba` and `max_triton` hold the loops, with one interface:

    forward(maps, bins, holes, pooled, argmax)    fills `pooled`, and `argmax` unless it is None
    backward(grad, argmax, grad_maps)             adds `grad` to the float32 `grad_maps`

Maps are (B, h, w, D) and everything is contiguous. `argmax` holds y * w + x, or -1 for an empty bin.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def max_pool(features: Tensor, boxes: Tensor, size: int, holes: Tensor | None = None) -> Tensor:
    """The maximum over each of `size` x `size` bins of each box, as torchvision's `roi_pool` takes it.

    Corners are rounded to cells and both ends are included, so even an empty box covers one cell. A bin
    with no cell gives 0. Among equal cells the first, row by row, gets the gradient.

    Args:
        features: (B, D, h, w), bf16 or float32; fastest in channels-last.
        boxes: (B, N, 4) float32, in cells.
        holes: (B, N, 4), rounded likewise. Cells strictly between a hole's corners are skipped. Its rim
            stays, so that a small box keeps a frame, and an all-zero hole skips nothing.

    Returns:
        (B, N, size, size, D), rows before columns.
    """
    if features.dtype not in (torch.bfloat16, torch.float32):
        raise TypeError(f"max_pool takes bfloat16 or float32 features, not {features.dtype}")
    maps = features.permute(0, 2, 3, 1).contiguous()
    bins = _bins(boxes.detach(), size, *features.shape[2:])
    holes = torch.zeros_like(boxes, dtype=torch.int32) if holes is None else _round(holes).int()
    return _MaxPool.apply(maps, bins, holes.contiguous(), maps.requires_grad and torch.is_grad_enabled())


def _round(x: Tensor) -> Tensor:
    """Halves go away from zero, as in C; `torch.round` sends them to even."""
    return x.trunc() + (2 * x.frac()).trunc()


def _bins(boxes: Tensor, size: int, h: int, w: int) -> Tensor:
    """(B, N, 4, size) int32: x1 and x2 of each column of bins, y1 and y2 of each row, as x1, y1, x2, y2.

    The ends are exclusive, and all lie within the map.
    """
    first, last = _round(boxes)[..., None].chunk(2, dim=-2)
    # A tensor as divisor: CUDA would multiply by a number's reciprocal, which moves some edges by a cell.
    step = (last - first + 1).clamp_(min=1) / boxes.new_full((), size)
    edges = step * torch.arange(size + 1, device=boxes.device)
    bins = torch.cat([first + edges[..., :-1].floor(), first + edges[..., 1:].ceil()], dim=-2).int()
    bins[..., 0::2, :].clamp_(0, w)
    bins[..., 1::2, :].clamp_(0, h)
    return bins.contiguous()


def _kernels(tensor: Tensor) -> ModuleType:
    # Imported late: numba is slow to load, and Triton comes only with CUDA builds of PyTorch.
    return import_module(".max_triton" if tensor.is_cuda else ".max_numba", __package__)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, bins: Tensor, holes: Tensor, needs_grad: bool) -> Tensor:
        _, h, w, D = ctx.shape = maps.shape
        B, N, _, size = bins.shape
        pooled = maps.new_empty(B, N, size, size, D)
        index_type = torch.int16 if h * w <= 2**15 else torch.int32
        argmax = torch.empty_like(pooled, dtype=index_type) if needs_grad else None
        _kernels(maps).forward(maps.detach(), bins, holes, pooled, argmax)
        ctx.save_for_backward(argmax)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        (argmax,) = ctx.saved_tensors
        grad_maps = grad.new_zeros(ctx.shape, dtype=torch.float32)
        _kernels(grad).backward(grad.detach().contiguous(), argmax, grad_maps)
        return grad_maps.to(grad.dtype), None, None, None
