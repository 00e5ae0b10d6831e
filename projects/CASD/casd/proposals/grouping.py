"""Proposals from a backbone's patch tokens: merge the most alike neighbours until one region is left."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from torch import Tensor

BOXES_PER_MAP = 600

# Ways to price a merge. Each finds objects that the others miss.
COSINE, WARD, COMPACT = LINKAGES = range(3)

# Reordering sums lets them be vectorised; the order is still the same on every call.
kernel = njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})


class Segments(NamedTuple):
    sums: np.ndarray  # (n, D): the sum of each region's features
    squares: np.ndarray  # (n,): that sum's squared length
    sizes: np.ndarray  # (n,): its number of patches
    boxes: np.ndarray  # (n, 4): its bounds, in patches


def grouped_proposals(maps: Sequence[Tensor]) -> np.ndarray:
    """The distinct boxes that `group_patches` finds in any of the maps (D, h, w), largest first."""
    groups = (group_patches(one.permute(1, 2, 0).float().cpu().numpy(), BOXES_PER_MAP) for one in maps)
    boxes = np.unique(np.concatenate(list(groups)), axis=0)
    return boxes[np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")]


def group_patches(tokens: np.ndarray, limit: int = 800) -> np.ndarray:
    """The boxes of the regions that greedy merging forms from tokens (h, w, D).

    Returns:
        (n, 4) float32 distinct boxes, as fractions of the width and height: the `limit` largest, in order,
        so the first is the whole image.
    """
    h, w, _ = tokens.shape
    features = tokens.reshape(h * w, -1).astype(np.float32)
    features -= features.mean(axis=0)  # what all patches share says nothing about where objects end
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)

    y, x = np.divmod(np.arange(h * w), w)
    patches = np.stack([x, y, x + 1, y + 1], axis=1)
    left, upper = np.flatnonzero(x < w - 1), np.flatnonzero(y < h - 1)
    edges = np.stack([np.r_[left, upper], np.r_[left + 1, upper + w]], axis=1)
    merged = [_merge_all(features.copy(), patches.copy(), edges.copy(), linkage) for linkage in LINKAGES]

    boxes = np.concatenate([patches, *merged])
    _, distinct = np.unique(np.ravel_multi_index(tuple(boxes.T), (w + 1, h + 1) * 2), return_index=True)
    boxes = boxes[distinct]
    largest = np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")[:limit]
    return (boxes[largest] / [w, h, w, h]).astype(np.float32)


@kernel
def _merge_all(features: np.ndarray, boxes: np.ndarray, edges: np.ndarray, linkage: int) -> np.ndarray:
    """Merge n regions along the cheapest of `edges` (E, 2), in place: each merge's box, (n - 1, 4)."""
    n = len(features)
    regions = Segments(features, np.array([_dot(features, a, a) for a in range(n)]), np.ones(n), boxes)
    costs = np.array([_merge_cost(regions, a, b, linkage) for a, b in edges])
    merged = np.empty((n - 1, 4), boxes.dtype)
    seen_at = np.full(n, -1)
    for step in range(n - 1):
        a, b = edges[costs.argmin()]
        _absorb_segment(regions, a, b)
        merged[step] = boxes[a]

        # Hand b's edges to a, keep one to each neighbour, and price those again.
        seen_at[a] = seen_at[b] = step
        count = len(costs)
        for e in range(count - 1, -1, -1):
            u, v = edges[e, 0], edges[e, 1]
            if u != a and u != b and v != a and v != b:
                continue
            other = v if u in (a, b) else u
            if seen_at[other] == step:
                count -= 1
                edges[e], costs[e] = edges[count], costs[count]
            else:
                seen_at[other] = step
                edges[e, 0], edges[e, 1], costs[e] = a, other, _merge_cost(regions, a, other, linkage)
        costs = costs[:count]
    return merged


@kernel
def _absorb_segment(regions: Segments, a: int, b: int) -> None:
    """Add region b to region a."""
    sums, squares, sizes, boxes = regions
    for d in range(sums.shape[1]):
        sums[a, d] += sums[b, d]
    squares[a] = _dot(sums, a, a)
    sizes[a] += sizes[b]
    boxes[a] = _bounds(boxes, a, b)


@kernel
def _merge_cost(regions: Segments, a: int, b: int, linkage: int) -> float:
    sums, squares, sizes, boxes = regions
    dot, size = _dot(sums, a, b), sizes[a] + sizes[b]
    if linkage == WARD:  # the rise in the squared distance of patches from their region's mean
        return squares[a] / sizes[a] + squares[b] / sizes[b] - (squares[a] + squares[b] + 2 * dot) / size
    distance = 1 - dot / np.sqrt(squares[a] * squares[b] + 1e-12)
    if linkage == COSINE:
        return distance
    x1, y1, x2, y2 = _bounds(boxes, a, b)
    fill = size / ((x2 - x1) * (y2 - y1))
    return distance * np.sqrt(size) / fill  # small regions that fill their box go first


@kernel
def _bounds(boxes: np.ndarray, a: int, b: int) -> tuple[int, int, int, int]:
    x1, y1 = min(boxes[a, 0], boxes[b, 0]), min(boxes[a, 1], boxes[b, 1])
    x2, y2 = max(boxes[a, 2], boxes[b, 2]), max(boxes[a, 3], boxes[b, 3])
    return x1, y1, x2, y2


@kernel
def _dot(rows: np.ndarray, a: int, b: int) -> float:
    total = np.float32(0)
    for d in range(rows.shape[1]):
        total += rows[a, d] * rows[b, d]
    return float(total)
