"""Our miners: the labeller's seeds, then the detector's own confident boxes."""

import torch

from casd.modeling.boxes import area, pairwise_intersection
from casd.modeling.mining.base import MINER_REGISTRY, Candidates, Miner, Picks


@MINER_REGISTRY.register()
class SeedMiner(Miner):
    """The photo's seeds, which the model has put among the proposals."""

    needs = "seeds"

    def __call__(self, candidates: Candidates) -> Picks:
        weight, tag = (candidates.seeded * candidates.eligible).max(-1)
        return Picks(tag.masked_fill(weight <= 0, -1), weight)


@MINER_REGISTRY.register()
class ConfidentMiner(Miner):
    """Every box that scores at least `share` of its tag's best, unless a better one covers it. Each weighs 1.

    Cover is the overlap as a share of the smaller box, so that parts and groups go along with duplicates.
    """

    def __init__(self, share: float = 0.5, max_cover: float = 0.7, considered: int = 64) -> None:
        self.share = share
        self.max_cover = max_cover
        self.considered = considered

    def __call__(self, candidates: Candidates) -> Picks:
        scores = candidates.scores.masked_fill(~candidates.eligible, -1).mT  # (B, T, N)
        ranked, order = (part[..., : self.considered] for part in scores.sort(descending=True, stable=True))
        boxes = candidates.boxes[:, None].take_along_dim(order[..., None], 2)
        areas = area(boxes)
        smaller = torch.minimum(areas[..., :, None], areas[..., None, :])
        covered = (pairwise_intersection(boxes, boxes) >= self.max_cover * smaller).tril(-1).any(-1)
        chosen = (ranked >= 0) & (ranked >= self.share * ranked[..., :1]) & ~covered
        best, tag = torch.full_like(scores, -1).scatter(-1, order, ranked.masked_fill(~chosen, -1)).max(1)
        return Picks(tag.masked_fill(best < 0, -1), (best >= 0).to(best.dtype))
