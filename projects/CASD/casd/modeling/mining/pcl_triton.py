"""The CUDA loop of `pcl.graph_centres`: one program for each image."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def find_centres(links: Tensor, nodes: Tensor, scores: Tensor, max_left: int, weights: Tensor) -> None:
    B, N = nodes.shape
    degrees = (links & nodes[:, None]).sum(dim=2, dtype=torch.int32) * nodes
    block = max(triton.next_power_of_2(N), 1024)  # few sizes, so few compilations
    with torch.cuda.device_of(links):
        _find_centres[(B,)](links.view(torch.uint8), degrees, scores, weights, max_left, N, block)


@triton.jit(do_not_specialize=["max_left", "N"])
def _find_centres(
    links: tl.tensor,
    degrees: tl.tensor,
    scores: tl.tensor,
    weights: tl.tensor,
    max_left: int,
    N: int,
    BLOCK: tl.constexpr,
) -> None:
    start = tl.program_id(0).to(tl.int64) * N
    n = tl.arange(0, BLOCK)
    score = tl.load(scores + start + n, mask=n < N, other=0.0)
    # A node is linked to itself, so it is in the graph for as long as its degree is positive.
    degree = tl.load(degrees + start + n, mask=n < N, other=0)
    going = tl.max(degree, 0) > 0
    while going:
        centre = tl.argmax(degree, 0, tie_break_left=True)
        near = (tl.load(links + (start + centre) * N + n, mask=n < N, other=0) != 0) & (degree > 0)
        tl.store(weights + start + centre, tl.max(tl.where(near, score, float("-inf")), 0))
        degree = tl.where(near, 0, degree)

        node = tl.min(tl.where(near, n, BLOCK), 0)
        while node < BLOCK:
            degree -= tl.load(links + (start + node) * N + n, mask=n < N, other=0).to(tl.int32)
            node = tl.min(tl.where(near & (n > node), n, BLOCK), 0)
        going = tl.sum((degree > 0).to(tl.int32), 0) > max_left
