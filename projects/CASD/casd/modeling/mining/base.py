"""What a miner is given and what it returns.

Shapes: B images, N proposals and T tagged classes an image, both padded. T is at least 1, but an image
may have no real tag or no real proposal.
"""

from typing import Literal, NamedTuple

from fvcore.common.registry import Registry
from torch import Tensor

MINER_REGISTRY = Registry("MINER")


class Candidates(NamedTuple):
    boxes: Tensor  # (B, N, 4)
    scores: Tensor  # (B, N, T) float32
    eligible: Tensor  # (B, N, T) bool: a real proposal and a real tag
    context: Tensor  # (B, N, T) float32: how visible the tag is with the box hidden, if a miner needs it
    seeded: Tensor  # (B, N, T) float32: the weight of a box that is a seed of the tag, and 0 elsewhere


class Picks(NamedTuple):
    tag: Tensor  # (B, N) int64: an index into T, or -1 where the proposal is not picked
    weight: Tensor  # (B, N) float32: 0 where the proposal is not picked


class Miner:
    """Picks the proposals that stand in for the missing boxes. MODEL.REFINE.MINER_ARGS are its arguments."""

    needs: Literal["seeds", "context"] | None = None  # what must be prepared before training

    def __call__(self, candidates: Candidates) -> Picks:
        raise NotImplementedError
