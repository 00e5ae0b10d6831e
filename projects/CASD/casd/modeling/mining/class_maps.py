"""Our miners: seeds from class maps, then from the detector's own confident boxes."""

import torch

from casd.modeling.boxes import area, pairwise_intersection
from casd.modeling.mining.base import MINER_REGISTRY, Candidates, Miner, Seeds


@MINER_REGISTRY.register()
class ClassMapMiner(Miner):
    """The boxes that the class maps gave, which the mapper has put among the proposals."""

    hints = "class_maps"

    def __call__(self, candidates: Candidates) -> Seeds:
        weight, tag = (candidates.hints * candidates.eligible).max(-1)
        return Seeds(tag.masked_fill(weight <= 0, -1), weight)


@MINER_REGISTRY.register()
class ConfidentMiner(Miner):
    """Every box that scores at least `share` of its tag's best, unless a better one covers it. Each weighs 1.

    Cover is the overlap as a share of the smaller box, so that parts and groups go along with duplicates.
    """

    def __init__(self, share: float = 0.5, max_cover: float = 0.7, considered: int = 64) -> None:
        self.share = share
        self.max_cover = max_cover
        self.considered = considered

    def __call__(self, candidates: Candidates) -> Seeds:
        scores = candidates.scores.masked_fill(~candidates.eligible, -1).mT  # (B, T, N)
        ranked, order = (part[..., : self.considered] for part in scores.sort(descending=True, stable=True))
        boxes = candidates.boxes[:, None].take_along_dim(order[..., None], 2)
        areas = area(boxes)
        smaller = torch.minimum(areas[..., :, None], areas[..., None, :])
        covered = (pairwise_intersection(boxes, boxes) >= self.max_cover * smaller).tril(-1).any(-1)
        chosen = (ranked >= 0) & (ranked >= self.share * ranked[..., :1]) & ~covered
        best, tag = torch.full_like(scores, -1).scatter(-1, order, ranked.masked_fill(~chosen, -1)).max(1)
        return Seeds(tag.masked_fill(best < 0, -1), (best >= 0).to(best.dtype))
