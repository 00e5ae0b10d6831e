"""Picks by context-aware positive labelling (Kosugi et al., ICCV 2019)."""

import torch
from torch import Tensor

from .base import MINER_REGISTRY, Candidates, Miner, Picks
from .turns import best, take_turns


@MINER_REGISTRY.register()
class CAPMiner(Miner):
    """Each tag's top-scoring proposal among those that hide it, weighted by its score.

    The context score q is how visible the class still is with the box hidden. Where no box has
    `q <= max_visibility`, the pick is the box of lowest q.
    """

    needs = "context"

    def __init__(self, max_visibility: float = 0.5) -> None:
        self.max_visibility = max_visibility

    def __call__(self, candidates: Candidates) -> Picks:
        return take_turns(candidates, self._choose)

    def _choose(self, scores: Tensor, free: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        hiding = free & (q <= self.max_visibility)
        return torch.where(hiding.any(dim=1, keepdim=True), best(scores, hiding), best(-q, free)), scores
