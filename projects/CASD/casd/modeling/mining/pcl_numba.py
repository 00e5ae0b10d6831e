"""The CPU loop of `pcl.graph_centres`."""

import numpy as np
from numba import njit
from torch import Tensor


def find_centres(links: Tensor, nodes: Tensor, scores: Tensor, max_left: int, weights: Tensor) -> None:
    _find_centres(links.numpy(), nodes.numpy(), scores.numpy(), max_left, weights.numpy())


@njit(nogil=True, cache=True)
def _find_centres(
    links: np.ndarray, nodes: np.ndarray, scores: np.ndarray, max_left: int, weights: np.ndarray
) -> None:
    B, N = nodes.shape
    for b in range(B):
        alive = nodes[b].copy()
        degree = np.zeros(N, np.int32)
        for node in range(N):
            if alive[node]:
                _add(degree, links[b, node], 1)
        enough = 0  # the first centre is taken however few the nodes
        while alive.sum() > enough:
            centre = (degree * alive).argmax()
            for node in range(N):
                if alive[node] and links[b, centre, node]:
                    weights[b, centre] = max(weights[b, centre], scores[b, node])
                    alive[node] = False
                    _add(degree, links[b, node], -1)
            enough = max_left


@njit(nogil=True, cache=True)
def _add(degree: np.ndarray, neighbours: np.ndarray, change: int) -> None:
    for node in range(len(degree)):
        degree[node] += change * neighbours[node]
