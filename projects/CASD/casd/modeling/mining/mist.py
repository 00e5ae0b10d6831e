"""MIST's picks (Ren et al., CVPR 2020)."""

import math

import torch

from ..boxes import pairwise_iou
from .base import MINER_REGISTRY, Candidates, Miner, Picks


@MINER_REGISTRY.register()
class MISTMiner(Miner):
    """Of each tag's top `percent` of proposals (rounded up), those under `max_iou` with every box above.

    Unlike in NMS, a box that is dropped still suppresses others. A pick weighs its score, and one that
    several tags choose goes to the tag that scores it highest.
    """

    def __init__(self, percent: int = 15, max_iou: float = 0.2) -> None:
        self.percent = percent
        self.max_iou = max_iou

    def __call__(self, candidates: Candidates) -> Picks:
        boxes, scores, eligible = candidates.boxes, candidates.scores, candidates.eligible
        scores = torch.where(eligible, scores.detach(), -torch.inf).mT  # (B, T, N)
        most = math.ceil(scores.shape[-1] * self.percent / 100)
        order = scores.argsort(dim=-1, descending=True, stable=True)[..., :most]
        rank = torch.arange(most, device=scores.device)
        in_top = 100 * rank < self.percent * eligible.sum(dim=1)[..., None]

        ranked = boxes[:, None].take_along_dim(order[..., None], dim=2)  # (B, T, most, 4)
        suppressed = (pairwise_iou(ranked, ranked) >= self.max_iou).tril_(-1).any(dim=-1)
        chosen = torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, order, in_top & ~suppressed)

        weight, tag = torch.where(chosen, scores, -torch.inf).max(dim=1)
        unchosen = ~chosen.any(dim=1)
        return Picks(tag.masked_fill_(unchosen, -1), weight.masked_fill_(unchosen, 0))
