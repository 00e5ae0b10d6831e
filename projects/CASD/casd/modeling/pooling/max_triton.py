"""The CUDA loops of `max_pool`: one program for each bin and block of channels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 512  # channels; over two warps, each thread loads 16 bytes of bf16 at once


def forward(maps: Tensor, bins: Tensor, holes: Tensor, pooled: Tensor, argmax: Tensor | None) -> None:
    _, h, w, D = maps.shape
    B, N, _, size = bins.shape
    grid = (B * N * size * size, triton.cdiv(D, BLOCK))
    with torch.cuda.device_of(maps):
        _pool[grid](maps, bins, holes, pooled, argmax, N, h, w, D, size, BLOCK, num_warps=2)


def backward(grad: Tensor, argmax: Tensor, grad_maps: Tensor) -> None:
    B, h, w, D = grad_maps.shape
    bins = grad.shape[1:4].numel()
    with torch.cuda.device_of(grad):
        _scatter[B * bins, triton.cdiv(D, BLOCK)](grad, argmax, grad_maps, bins, h * w, D, BLOCK)


# Sizes change with every image, and must not each compile a kernel of their own.
@triton.jit(do_not_specialize=["N", "h", "w"])
def _pool(
    maps: tl.tensor,
    bins: tl.tensor,
    holes: tl.tensor,
    pooled: tl.tensor,
    argmax: tl.tensor,
    N: int,
    h: int,
    w: int,
    D: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k = tl.program_id(0)
    box, i, j = k // (SIZE * SIZE), k // SIZE % SIZE, k % SIZE
    d = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    maps += (box // N).to(tl.int64) * h * w * D
    bins += box * 4 * SIZE
    holes += box * 4
    x1, x2 = tl.load(bins + j), tl.load(bins + 2 * SIZE + j)
    y1, y2 = tl.load(bins + SIZE + i), tl.load(bins + 3 * SIZE + i)
    left, top, right, bottom = tl.load(holes), tl.load(holes + 1), tl.load(holes + 2), tl.load(holes + 3)

    best = tl.full([BLOCK], float("-inf"), tl.float32)
    cell = tl.full([BLOCK], -1, tl.int32)
    for y in range(y1, y2):
        for x in range(x1, x2):
            if (left >= x) | (right <= x) | (top >= y) | (bottom <= y):
                value = tl.load(maps + (y * w + x) * D + d, mask=d < D).to(tl.float32)
                cell = tl.where(value > best, y * w + x, cell)
                best = tl.where(value > best, value, best)

    out = k.to(tl.int64) * D + d
    tl.store(pooled + out, tl.where(cell < 0, 0.0, best), mask=d < D)
    if argmax is not None:
        tl.store(argmax + out, cell, mask=d < D)


@triton.jit(do_not_specialize=["bins", "cells"])
def _scatter(
    grad: tl.tensor,
    argmax: tl.tensor,
    grad_maps: tl.tensor,
    bins: int,
    cells: int,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    k = tl.program_id(0)
    d = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    out = k.to(tl.int64) * D + d
    cell = tl.load(argmax + out, mask=d < D, other=-1).to(tl.int32)
    value = tl.load(grad + out, mask=d < D, other=0.0).to(tl.float32)
    grad_maps += (k // bins).to(tl.int64) * cells * D
    tl.atomic_add(grad_maps + cell * D + d, value, mask=(cell >= 0) & (value != 0), sem="relaxed")
