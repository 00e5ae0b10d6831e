"""From each view's frozen maps to the features and attention of each proposal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from casd.data.sample import Batch, ViewInput
from casd.modeling import distillation
from casd.modeling.backbones.base import SplitBackbone, same_shapes, stack_maps
from casd.modeling.boxes import scale_boxes
from casd.modeling.pooling import area_pool, max_pool
from casd.modeling.precision import autocast


class Regions(NamedTuple):
    pooled: Tensor  # (B, V, N, S, S, D)
    rings: Tensor | None = None  # (B, V, 2 N, S, S, D): every frame, then every context
    attention: Tensor | None = None  # (B, V, N, Q, S, S)


@dataclass(frozen=True)
class RegionPooler:
    kind: str  # "area" or "max"
    size: int
    scale: float = 1.0
    objectness_gain: float = 0.0
    ring_ratio: float = 0.0

    def __call__(
        self, blocks: Sequence[Tensor], strides: Sequence[int], batch: Batch, attend: bool
    ) -> Regions:
        """`blocks` are `block_outputs` for the first image's views, then the second's, and so on."""
        boxes, images_and_views = batch.view_boxes.flatten(0, 1), batch.flipped.shape
        cells = boxes / strides[-1]

        pool = area_pool if self.kind == "area" else max_pool
        pooled = pool(blocks[-1], cells if self.scale == 1 else scale_boxes(cells, self.scale), self.size)
        pooled = pooled.unflatten(0, images_and_views)
        if self.objectness_gain:
            gain = 1 + self.objectness_gain * batch.objectness[:, None, :, None, None, None]
            pooled = pooled * gain.to(pooled.dtype)

        rings = attention = None
        if self.ring_ratio:
            outer = torch.cat([cells, scale_boxes(cells, self.ring_ratio)], 1)
            rings = max_pool(blocks[-1], outer, self.size, holes=scale_boxes(outer, 1 / self.ring_ratio))
            rings = rings.unflatten(0, images_and_views)
        if attend:
            attention = distillation.proposal_attention(blocks, strides, boxes, self.size)
            attention = distillation.unflip(attention.unflatten(0, images_and_views), batch.flipped)
        return Regions(pooled, rings, attention)


def block_outputs(
    backbone: SplitBackbone, views: Sequence[ViewInput], last_only: bool = False
) -> list[Tensor]:
    """Each block's output for all the views, as one batch.

    Zeros are added after the convolutions, which they would disturb. Pooling sees zeros outside a map anyway.
    """
    inputs = [[view.frozen(name) for view in views] for name in backbone.block_inputs]
    groups = same_shapes(inputs[0])
    with autocast(backbone.device, backbone.dtype):
        outputs = [backbone(*(stack_maps([maps[i] for i in group]) for maps in inputs)) for group in groups]
    blocks = list(zip(*outputs, strict=True))
    return [_join(parts, groups) for parts in (blocks[-1:] if last_only else blocks)]


def _join(parts: Sequence[Tensor], groups: list[list[int]]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    h, w = (max(part.shape[axis] for part in parts) for axis in (2, 3))
    views: dict[int, Tensor] = {}
    for group, part in zip(groups, parts, strict=True):
        padded = F.pad(part.permute(0, 2, 3, 1), (0, 0, 0, w - part.shape[3], 0, h - part.shape[2]))
        views.update(zip(group, padded.unbind(), strict=True))
    return torch.stack([views[index] for index in sorted(views)]).permute(0, 3, 1, 2)
