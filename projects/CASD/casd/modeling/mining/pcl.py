"""PCL's picks: the centres of clusters of proposals (Tang et al., TPAMI 2018)."""

from functools import partial
from importlib import import_module

import torch
from torch import Tensor

from ..boxes import pairwise_iou
from .base import MINER_REGISTRY, Candidates, Miner, Picks
from .turns import take_turns


@MINER_REGISTRY.register()
class PCLMiner(Miner):
    """Each tag's `max_picks` best centres in the graph of its top proposals, linked above `min_iou`."""

    def __init__(self, min_iou: float = 0.4, max_left: int = 5, max_picks: int = 5) -> None:
        self.min_iou = min_iou
        self.max_left = max_left
        self.max_picks = max_picks

    def __call__(self, candidates: Candidates) -> Picks:
        links = pairwise_iou(candidates.boxes, candidates.boxes) > self.min_iou
        links.diagonal(dim1=1, dim2=2).fill_(True)  # an empty box does not overlap even itself
        return take_turns(candidates, partial(self._choose, links))

    def _choose(self, links: Tensor, scores: Tensor, free: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        weights = graph_centres(links, top_cluster(scores, free), scores, self.max_left)
        order = weights.argsort(dim=1, descending=True, stable=True)[:, : self.max_picks]
        return torch.zeros_like(free).scatter_(1, order, True) & (weights > -torch.inf), weights


def top_cluster(scores: Tensor, allowed: Tensor) -> Tensor:
    """A mask (B, N) of the highest cluster of an exact 3-means on each row's allowed scores.

    Of equally good clusterings the smallest top cluster is taken. Equal scores stay together.
    """
    ranked = torch.where(allowed, scores, -torch.inf).sort(dim=1, descending=True).values
    # Scores can be nearly equal, so take away what they share before squaring.
    sums = (ranked.double() - ranked[:, :1]).nan_to_num_(0, 0, 0).cumsum(dim=1)
    count = torch.arange(1, scores.shape[1] + 1, dtype=sums.dtype, device=sums.device)

    # Clusters are runs of the ranking: the top one ends at i, the middle one at j >= i. The least squared
    # error is the greatest total of sum^2 / count. Ends past the allowed scores only lower that total.
    top = sums.square() / count
    bottom = (sums[:, -1:] - sums).square_() / (allowed.sum(dim=1, keepdim=True) - count).clamp_(min=1)
    middle = (sums[:, None] - sums[..., None]).square_().div_((count - count[:, None]).clamp_(min=1))
    total = top + middle.add_(bottom[:, None]).triu_().amax(dim=2)

    optimal = total >= total.amax(dim=1, keepdim=True) * (1 - 1e-12)  # rounding must not settle ties
    return allowed & (scores >= ranked.gather(1, optimal.byte().argmax(dim=1, keepdim=True)))


def graph_centres(links: Tensor, nodes: Tensor, scores: Tensor, max_left: int) -> Tensor:
    """Take the node of highest degree, delete its neighbourhood, repeat while over `max_left` nodes remain.

    Args:
        links: (B, N, N) bool, symmetric, each proposal linked to itself.
        nodes: (B, N) bool, the proposals in the graph.
        scores: (B, N) float32.

    Returns:
        (B, N): for each node taken, the best score in its neighbourhood; -inf elsewhere.
    """
    # How long the loop runs depends on the data. Inside a kernel, the host need not wait to find out.
    kernel = import_module(".pcl_triton" if links.is_cuda else ".pcl_numba", __package__)
    weights = scores.new_full(scores.shape, -torch.inf)
    kernel.find_centres(links.contiguous(), nodes.contiguous(), scores.contiguous(), max_left, weights)
    return weights
