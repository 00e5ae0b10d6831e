"""The boxes that the second stage trains on."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from casd.data.sample import send
from casd.modeling.dense.proposals import Cells
from casd.modeling.dense.targets import Targets, take_rows

SEED_SHARE = 0.25
JITTER = 0.12  # the standard deviation of an edge's shift, as a share of the side


@torch.no_grad()
def training_proposals(
    cells: Cells, targets: Targets, given: Sequence[Tensor | None], count: int, rng: np.random.Generator
) -> Tensor:
    """(B, count, 4): the best cells' boxes, or a draw of those `given`. The last few are shifted seeds."""

    def on_device(values: np.ndarray) -> Tensor:
        return send(torch.from_numpy(values), cells.boxes.device)

    proposals = take_rows(cells.boxes, cells.best(count))
    for row, boxes in zip(proposals, given, strict=True):
        if boxes is not None:
            row.copy_(boxes[on_device(rng.integers(len(boxes), size=count))])

    shape = len(proposals), round(SEED_SHARE * count)
    num_seeds = (targets.weights > 0).sum(1, keepdim=True)
    seeds = take_rows(targets.boxes, on_device(rng.integers(2**31, size=shape)) % num_seeds.clamp(min=1))
    sides = (seeds[..., 2:] - seeds[..., :2]).repeat(1, 1, 2)
    shifted = seeds + JITTER * sides * on_device(rng.standard_normal((*shape, 4), np.float32))
    best, rest = proposals.split([count - shape[1], shape[1]], 1)
    return torch.cat([best, torch.where(num_seeds[..., None] > 0, shifted, rest)], 1)
