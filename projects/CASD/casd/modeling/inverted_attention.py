"""Inverted attention: classify some proposals with their most attended cells hidden.

Shape letters as in roi_heads.py; R is the number of proposals tried in a view.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from casd.modeling.refinement import Targets, draw_rows

Classifier = Callable[[Tensor], Tensor]  # pooled features (..., S, S, D) to logits (..., C + 1)


class Phase(NamedTuple):
    start: float  # the share of training from which it applies
    hidden_cells: int
    top_cells: int
    one_in_positives: int
    one_in_negatives: int


def take_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    """tensor[b, v, rows[b, v]], without the full-size index that `gather` needs."""
    images, views, proposals = tensor.shape[:3]
    starts = torch.arange(0, images * views * proposals, proposals, device=rows.device).view(images, views, 1)
    return tensor.flatten(0, 2).index_select(0, (rows + starts).flatten()).unflatten(0, rows.shape)


def probe(
    pooled: Tensor, labels: Tensor, classify: Classifier, phase: Phase, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Hide a random part of each proposal's top cells.

    Returns: which cells stay (B, V, R, S, S, 1), and how far the label's probability falls (B, V, R).
    """
    pooled = pooled.detach().requires_grad_()
    logits = classify(pooled)
    (gradient,) = torch.autograd.grad(logits.gather(-1, labels[..., None]).sum(), pooled)
    with torch.no_grad():
        channel_weights = gradient.flatten(-3, -2).mean(-2, keepdim=True)
        attention = (pooled.flatten(-3, -2) * channel_weights).sum(-1).float()
        top = attention.topk(min(phase.top_cells, attention.shape[-1])).indices
        hidden = top.gather(-1, noise.gather(-1, top).topk(min(phase.hidden_cells, top.shape[-1])).indices)
        stays = torch.ones_like(attention, dtype=pooled.dtype).scatter_(-1, hidden, 0)
        stays = stays.view(*pooled.shape[:-1], 1)
        fall = logits.softmax(-1) - classify(pooled * stays).softmax(-1)
        return stays, fall.gather(-1, labels[..., None])[..., 0]


@dataclass(frozen=True)
class InvertedAttention:
    tried: tuple[int, int]  # positives and negatives in each view
    phases: Sequence[Phase]
    min_drop: float

    def __call__(
        self,
        logits: Tensor,
        pooled: Tensor,
        targets: Targets,
        selected: Tensor,
        classify: Classifier,
        classify_without_dropout: Classifier,
        share_done: float,
        noise: tuple[Tensor, Tensor],
    ) -> Tensor:
        """`logits`, with those of the proposals that suffer most replaced by their masked version.

        `noise` is uniform: (B, V, N) to choose the proposals, and (B, V, sum(tried), S * S) for their cells.
        """
        phase = [phase for phase in self.phases if phase.start <= share_done][-1]
        row_noise, cell_noise = noise
        positives, is_positive = draw_rows(selected & targets.positive[:, None], self.tried[0], row_noise)
        negatives, is_negative = draw_rows(selected & targets.negative[:, None], self.tried[1], row_noise)
        rows = torch.cat([positives, negatives], -1)
        split = positives.shape[-1]
        cell_noise = torch.cat(
            [cell_noise[:, :, :split], cell_noise[:, :, self.tried[0] :][:, :, : negatives.shape[-1]]], 2
        )
        labels = targets.labels[:, None].take_along_dim(rows, -1)
        tried = take_rows(pooled, rows)
        stays, fall = probe(tried, labels, classify_without_dropout, phase, cell_noise)

        worst_positives, keep_positive = self._worst(fall[..., :split], is_positive, phase.one_in_positives)
        worst_negatives, keep_negative = self._worst(fall[..., split:], is_negative, phase.one_in_negatives)
        worst = torch.cat([worst_positives, worst_negatives + split], -1)
        keep = torch.cat([keep_positive, keep_negative], -1)
        rows = rows.gather(-1, worst)
        masked = classify(take_rows(tried, worst) * take_rows(stays, worst))
        change = (masked - take_rows(logits, rows)) * keep[..., None]
        return logits.scatter_add(2, rows[..., None].expand_as(change), change)

    def _worst(self, fall: Tensor, is_real: Tensor, one_in: int) -> tuple[Tensor, Tensor]:
        """The 1 in `one_in` whose probability falls most (rounded up), and which of them fall far enough."""
        fall, order = fall.masked_fill(~is_real, -1).topk(-(-fall.shape[-1] // one_in))
        rank = torch.arange(order.shape[-1], device=order.device)
        return order, (rank * one_in < is_real.sum(-1, keepdim=True)) & (fall > self.min_drop)
