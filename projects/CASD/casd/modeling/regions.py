"""From each view's frozen features to the features and attention of each proposal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from casd.data.sample import Batch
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
        self, backbone: SplitBackbone, features: Sequence[Tensor], batch: Batch, attend: bool
    ) -> Regions:
        """`features` holds the prefix's output for the first image's views, then the second's, and so on."""
        view_boxes = batch.view_boxes.flatten(0, 1).unbind()
        groups, results = same_shapes(features), []
        for group in groups:
            with autocast(features[0].device, backbone.dtype):
                blocks = backbone(stack_maps([features[i] for i in group]))
            boxes = torch.stack([view_boxes[i] for i in group])
            attention = None
            if attend:
                attention = distillation.proposal_attention(blocks, backbone.strides, boxes, self.size)
            results.append((*self._pool(blocks[-1], boxes / backbone.strides[-1]), attention))

        pooled, rings, attention = (_in_order(parts, groups, batch) for parts in zip(*results, strict=True))
        assert pooled is not None
        if self.objectness_gain:
            gain = 1 + self.objectness_gain * batch.objectness[:, None, :, None, None, None]
            pooled = pooled * gain.to(pooled.dtype)
        return Regions(
            pooled, rings, None if attention is None else distillation.unflip(attention, batch.flipped)
        )

    def _pool(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor | None]:
        pool = area_pool if self.kind == "area" else max_pool
        pooled = pool(features, boxes if self.scale == 1 else scale_boxes(boxes, self.scale), self.size)
        if not self.ring_ratio:
            return pooled, None
        outer = torch.cat([boxes, scale_boxes(boxes, self.ring_ratio)], 1)
        return pooled, max_pool(features, outer, self.size, holes=scale_boxes(outer, 1 / self.ring_ratio))


def _in_order(parts: Sequence[Tensor | None], groups: list[list[int]], batch: Batch) -> Tensor | None:
    """Undo the grouping by shape."""
    tensors = [part for part in parts if part is not None]
    if not tensors:
        return None
    order = [index for group in groups for index in group]
    if order == sorted(order):
        joined = torch.cat(tensors) if len(tensors) > 1 else tensors[0]
    else:
        views = dict(zip(order, (view for tensor in tensors for view in tensor.unbind()), strict=True))
        joined = torch.stack([views[index] for index in sorted(order)])
    return joined.unflatten(0, batch.flipped.shape)
