"""Sharing the proposals out among an image's tags."""

from collections.abc import Callable

import torch
from torch import Tensor

from .base import Candidates, Picks

# One tag's scores, free proposals and context -> which proposals it takes, and their weights. All are (B, N).
Rule = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def take_turns(candidates: Candidates, rule: Rule) -> Picks:
    """Let the tags choose in order among the proposals left, so that none shares a pick or goes without."""
    scores, eligible, context = candidates.scores, candidates.eligible, candidates.context
    B, N, T = scores.shape
    tag = scores.new_full((B, N), -1, dtype=torch.int64)
    weight = scores.new_zeros(B, N)
    if N == 0:
        return Picks(tag, weight)
    for t in range(T):
        free = eligible[..., t] & (tag < 0)
        taken, offered = rule(scores[..., t].detach(), free, context[..., t])
        taken = taken & free
        tag.masked_fill_(taken, t)
        weight = torch.where(taken, offered, weight)
    return Picks(tag, weight)


def best(values: Tensor, allowed: Tensor) -> Tensor:
    """A mask (B, N) of each row's first highest allowed value; none where nothing is allowed."""
    index = torch.where(allowed, values, -torch.inf).argmax(dim=1, keepdim=True)
    return torch.zeros_like(allowed).scatter_(1, index, True) & allowed
