"""OICR's picks (Tang et al., CVPR 2017)."""

from .base import MINER_REGISTRY, Candidates, Miner, Picks
from .turns import best, take_turns


@MINER_REGISTRY.register()
class OICRMiner(Miner):
    """Each tag's top-scoring proposal, weighted by its score."""

    def __call__(self, candidates: Candidates) -> Picks:
        return take_turns(candidates, lambda scores, free, _: (best(scores, free), scores))
