"""RoI pooling, one bin and one cell at a time. A map is a float64 tensor (D, h, w); a box is four numbers."""

import math
from itertools import product

import numpy as np
import torch


def area_pool(features, box, size):
    """(size, size, D): the integral of the map over each bin, divided by the bin's area."""
    D, h, w = features.shape
    x1, y1, x2, y2 = box
    width, height = (x2 - x1) / size, (y2 - y1) / size
    shares = np.zeros((size, size, h, w))
    if width > 0 and height > 0:
        for i, j, y, x in np.ndindex(shares.shape):
            down = min(y + 1, y1 + (i + 1) * height) - max(y, y1 + i * height)
            across = min(x + 1, x1 + (j + 1) * width) - max(x, x1 + j * width)
            shares[i, j, y, x] = max(down, 0) * max(across, 0) / (width * height)
    return torch.from_numpy(shares).view(size, size, h * w) @ features.reshape(D, h * w).T


def max_pool(features, box, size, hole=(0, 0, 0, 0)):
    """(size, size, D): RoIPool, leaving out the cells strictly inside the hole."""
    D, h, w = features.shape
    x1, y1, x2, y2 = map(nearest, box)
    left, top, right, bottom = map(nearest, hole)
    pooled = features.new_zeros(size, size, D)
    for i, j in product(range(size), repeat=2):
        cells = [
            y * w + x
            for y in bin_cells(y1, y2, i, size)
            for x in bin_cells(x1, x2, j, size)
            if 0 <= y < h and 0 <= x < w and not (top < y < bottom and left < x < right)
        ]
        if cells:
            pooled[i, j] = features.flatten(1)[:, cells].max(dim=1).values
    return pooled


def nearest(x):
    return int(math.copysign(math.floor(abs(x) + 0.5), x))


def bin_cells(first, last, index, size):
    # RoIPool's edges are defined by float32 arithmetic: 7 * (n / 7) can come out above n.
    step = np.float32(max(last - first + 1, 1)) / np.float32(size)
    return range(
        first + math.floor(np.float32(index) * step), first + math.ceil(np.float32(index + 1) * step)
    )
