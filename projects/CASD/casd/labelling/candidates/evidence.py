"""What the frozen transformer and the class maps say of each candidate."""

from typing import NamedTuple

import torch
from torch import Tensor

from casd.labelling.candidates.finder import Offers
from casd.modeling.backbones import Patches
from casd.modeling.boxes import scale_boxes

CORE, SURROUND = 0.75, 1.6  # of a box's sides
LEAST_MAP = 0.02  # so that a wrong map cannot rule a box out


class Evidence(NamedTuple):
    """On the host."""

    tags: tuple[int, ...]
    candidates: Offers
    pooled: Tensor  # (N, 2D) float16: the mean keys and tokens in each box's core
    inside: Tensor  # (N, T): the mean of each tag's map in the core
    around: Tensor  # (N, T): and in a ring around the box

    def looks(self) -> Tensor:
        return torch.cat([self.candidates.embeddings, self.pooled], 1)

    def map_logits(self) -> Tensor:
        """(N, T): high where the map fills a box and stops at its edges. Around a part it goes on."""
        return (self.inside + LEAST_MAP).log() + 2 * (self.inside - self.around)


def gather_evidence(
    tags: tuple[int, ...], candidates: Offers, patches: Patches, maps: Tensor, dtype: torch.dtype
) -> Evidence:
    """`maps` is (P, T)."""
    boxes = candidates.boxes.to(maps.device)
    core, whole, wide = (_cover(scale_boxes(boxes, factor), patches.grid) for factor in (CORE, 1, SURROUND))
    core, ring = _to_unit_sum(core), _to_unit_sum(wide - whole)
    pooled = core.to(dtype) @ torch.cat([patches.keys, patches.tokens], 1).to(dtype)
    return Evidence(tags, candidates, pooled.half().cpu(), (core @ maps).cpu(), (ring @ maps).cpu())


def _cover(boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    """(N, P): the area that each box shares with each patch."""

    def along(start: Tensor, end: Tensor, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1, device=boxes.device)
        return (torch.minimum(end[:, None], edges[1:]) - torch.maximum(start[:, None], edges[:-1])).relu()

    x1, y1, x2, y2 = boxes.unbind(1)
    return (along(y1, y2, grid[0])[:, :, None] * along(x1, x2, grid[1])[:, None]).flatten(1)


def _to_unit_sum(areas: Tensor) -> Tensor:
    return areas / areas.sum(1, keepdim=True).clamp(min=1e-6)
