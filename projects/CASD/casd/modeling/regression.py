"""Faster R-CNN's box deltas. Detectron2's own encoder waits for the device, and refuses padding."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

MAX_LOG_GROWTH = math.log(1000 / 16)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes.chunk(2, -1)
    return (low + high) / 2, (high - low).clamp(min=1e-3)


def encode(boxes: Tensor, targets: Tensor, weights: Sequence[float]) -> Tensor:
    """The deltas that move `boxes` onto `targets`. `weights` scale the shift and the growth."""
    (centre, size), (target_centre, target_size) = _centre_and_size(boxes), _centre_and_size(targets)
    return torch.cat(
        [weights[0] * (target_centre - centre) / size, weights[1] * (target_size / size).log()], -1
    )


def decode(boxes: Tensor, deltas: Tensor, weights: Sequence[float]) -> Tensor:
    centre, size = _centre_and_size(boxes)
    shift, growth = deltas.chunk(2, -1)
    centre = centre + size * shift / weights[0]
    half = size * (growth / weights[1]).clamp(max=MAX_LOG_GROWTH).exp() / 2
    return torch.cat([centre - half, centre + half], -1)


def unflip(deltas: Tensor, flipped: Tensor) -> Tensor:
    """Deltas (B, V, N, classes, 4) as they apply to the photo, given which views (B, V) are flipped."""
    dx = deltas[..., :1]
    return torch.cat([torch.where(flipped[..., None, None, None], -dx, dx), deltas[..., 1:]], -1)
