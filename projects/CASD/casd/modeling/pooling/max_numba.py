"""The CPU loops of `max_pool`. numba has no bf16, so they work on the floats' bits, as integers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numba import njit
from torch import Tensor


def forward(maps: Tensor, bins: Tensor, holes: Tensor, pooled: Tensor, argmax: Tensor | None) -> None:
    bits = _bits(maps + 0.0)  # turns -0 into 0, so that they tie
    magnitude = np.iinfo(bits.dtype).max
    keys = np.where(bits < 0, bits ^ magnitude, bits)  # these sort as the floats do
    indices = None if argmax is None else argmax.numpy()
    _in_threads(partial(_pool, keys, magnitude, bins.numpy(), holes.numpy(), _bits(pooled), indices))


def backward(grad: Tensor, argmax: Tensor, grad_maps: Tensor) -> None:
    bits, indices = _bits(grad.flatten(1, 3)), argmax.flatten(1, 3).numpy()
    _in_threads(partial(_scatter, bits, indices, grad_maps.flatten(1, 2).numpy()))


def _bits(floats: Tensor) -> np.ndarray:
    return floats.view(torch.int16 if floats.dtype == torch.bfloat16 else torch.int32).numpy()


def _in_threads(work: Callable[[int, int], None]) -> None:
    """Call `work(part, parts)` on as many threads as PyTorch uses. numba's pool may not survive a fork."""
    parts = torch.get_num_threads()
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(work, range(parts), [parts] * parts))


@njit(nogil=True, cache=True)
def _pool(
    keys: np.ndarray,
    magnitude: int,
    bins: np.ndarray,
    holes: np.ndarray,
    pooled: np.ndarray,
    argmax: np.ndarray | None,
    part: int,
    parts: int,
) -> None:
    B, N, size, _, D = pooled.shape
    w = keys.shape[2]
    best = np.empty(D, keys.dtype)
    for b in range(B):
        for n in range(part, N, parts):
            left, top, right, bottom = holes[b, n]
            for i, j in np.ndindex(size, size):
                best[:] = ~magnitude
                if argmax is not None:
                    argmax[b, n, i, j] = -1
                for y in range(bins[b, n, 1, i], bins[b, n, 3, i]):
                    for x in range(bins[b, n, 0, j], bins[b, n, 2, j]):
                        if left < x < right and top < y < bottom:
                            continue
                        for d in range(D):
                            key, held = keys[b, y, x, d], best[d]
                            best[d] = max(key, held)
                            if argmax is not None:
                                cell = argmax[b, n, i, j, d]
                                argmax[b, n, i, j, d] = y * w + x if key > held else cell
                for d in range(D):
                    key = 0 if best[d] == ~magnitude else best[d]
                    pooled[b, n, i, j, d] = key ^ magnitude if key < 0 else key


@njit(nogil=True, cache=True)
def _scatter(bits: np.ndarray, argmax: np.ndarray, grad_maps: np.ndarray, part: int, parts: int) -> None:
    B, bins, D = bits.shape
    shift = 32 - 8 * bits.itemsize  # a bf16 is the upper half of a float32
    # Each thread has its own channels, so every sum has one order, whatever the number of threads.
    start, stop = np.uint64(D * part // parts), np.uint64(D * (part + 1) // parts)
    for b in range(B):
        for k in range(bins):
            for d in range(start, stop):
                cell = argmax[b, k, d]
                if cell >= 0:
                    grad_maps[b, cell, d] += np.int32(bits[b, k, d] << shift).view(np.float32)
