"""What a miner is given and what it returns.

Shapes: B images, N proposals and T tagged classes an image, both padded. T is at least 1, but an image
may have no real tag or no real proposal.
"""

from typing import NamedTuple

from fvcore.common.registry import Registry
from torch import Tensor

MINER_REGISTRY = Registry("MINER")


class Candidates(NamedTuple):
    boxes: Tensor  # (B, N, 4)
    scores: Tensor  # (B, N, T) float32
    eligible: Tensor  # (B, N, T) bool: a real proposal and a real tag
    hints: Tensor  # (B, N, T) float32: what the miner's preparation stage found


class Seeds(NamedTuple):
    tag: Tensor  # (B, N) int64: an index into T, or -1 where the proposal is no seed
    weight: Tensor  # (B, N) float32: 0 where the proposal is no seed


class Miner:
    """Chooses the proposals that stand in for the missing boxes. It is constructed with no arguments."""

    hints: str | None = None  # the preparation stage that fills `Candidates.hints`

    def __call__(self, candidates: Candidates) -> Seeds:
        raise NotImplementedError
