"""The first stage: class scores and a box from every cell, of which the best become proposals."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from casd.modeling.boxes import pairwise_iou
from casd.modeling.dense.layers import Output, cell_centres
from casd.modeling.dense.losses import MIN_MASS, box_loss, quality_focal_loss
from casd.modeling.dense.neck import Maps
from casd.modeling.dense.targets import Targets, take_rows

FIRST_REACH = 2.0  # patches from a cell to each side of its box, before training
MAX_LOG_REACH = 5.0
MIN_HALF_SIDE = 0.3  # patches; so that the thinnest seed still holds a cell
CELLS_PER_SEED = 6.0  # the most weight that one seed's cells have together
CANDIDATES_PER_PROPOSAL = 6
DUPLICATE_IOU = 0.7
OFF_PEAK_PENALTY = 2.0  # logits; or the many cells of one large object would crowd out the small ones
NEVER = 1e4  # logits


class Cells(NamedTuple):
    grid: tuple[int, int]
    centres: Tensor  # (N, 2) x, y
    logits: Tensor  # (B, N, K)
    boxes: Tensor  # (B, N, 4)

    def best(self, count: int) -> Tensor:
        """(B, count) rows. No shape depends on the data, so a GPU never waits and ONNX can hold it."""
        logits = self.logits.detach().amax(2).unflatten(1, self.grid)[:, None]
        rank = (logits - OFF_PEAK_PENALTY * (logits < F.max_pool2d(logits, 3, 1, 1))).flatten(1)
        candidates = CANDIDATES_PER_PROPOSAL * count
        ranks, rows = F.pad(rank, (0, candidates), value=-2 * NEVER).topk(candidates)  # a tiny map has fewer
        rows = rows * (ranks > -2 * NEVER)
        boxes = take_rows(self.boxes.detach(), rows)
        is_duplicate = pairwise_iou(boxes, boxes).triu(1).amax(1) > DUPLICATE_IOU
        return rows.gather(1, (ranks - NEVER * is_duplicate).topk(count).indices)

    def under(self, boxes: Tensor) -> Tensor:
        """(B, R) the row of the cell at the centre of each box."""
        x, y = (boxes[..., :2] + boxes[..., 2:]).long().unbind(-1)
        height, width = self.grid
        return y.clamp(0, height - 1) * width + x.clamp(0, width - 1)


class CellHead(nn.Module):
    def __init__(self, channels: int, fine_channels: int, num_classes: int) -> None:
        super().__init__()
        self.classify_patch = Output(channels, num_classes, bias=-5.0)
        self.classify_cell = Output(fine_channels, num_classes)
        self.reach = Output(fine_channels, 4, bias=math.log(FIRST_REACH))

    def forward(self, maps: Maps) -> Cells:
        grid = maps.fine.shape[1], maps.fine.shape[2]
        of_patch = self.classify_patch(maps.coarse).permute(0, 3, 1, 2)
        logits = self.classify_cell(maps.fine) + F.interpolate(of_patch, scale_factor=2.0).permute(0, 2, 3, 1)
        reach = self.reach(maps.fine).clamp(max=MAX_LOG_REACH).exp().flatten(1, 2)
        centres = cell_centres(*grid, reach.device) / 2
        boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1)
        return Cells(grid, centres, logits.flatten(1, 2), boxes)


def cell_losses(cells: Cells, targets: Targets) -> tuple[Tensor, Tensor]:
    """The class loss and the box loss. Every cell inside a seed learns it, the central ones most."""
    with torch.no_grad():
        centrality = _centrality(targets.boxes, cells.centres)
        overlaps = pairwise_iou(targets.boxes, cells.boxes)
        owners = (centrality * (overlaps + 0.01)).max(1).indices
        centrality, overlap = (each.gather(1, owners[:, None])[:, 0] for each in (centrality, overlaps))
        boxes, classes, weights = targets.take(owners)
        mass = torch.zeros_like(targets.weights).scatter_add(1, owners, centrality)
        weights = weights * (CELLS_PER_SEED / mass.clamp(min=CELLS_PER_SEED)).gather(1, owners)

        is_positive = F.one_hot(classes, cells.logits.shape[2]).bool() & (centrality > 0)[..., None]
        quality = is_positive * (overlap * centrality.sqrt())[..., None]
        background = targets.background_weights(_centrality(targets.doubtful, cells.centres).amax(1) > 0)
        class_weights = torch.where(is_positive, weights[..., None], background)
        box_weights = weights * centrality
        total = box_weights.sum().clamp(min=MIN_MASS)
    return (
        quality_focal_loss(cells.logits, quality, class_weights, targets.max_focus) / total,
        box_loss(cells.boxes, boxes, box_weights * targets.box_weight) / total,
    )


def _centrality(boxes: Tensor, centres: Tensor) -> Tensor:
    """(B, M, N): 1 at a box's centre, falling as a Gaussian, and 0 outside it. An empty box has no inside."""
    low, high = boxes[..., :2, None], boxes[..., 2:, None]
    half_sides = ((high - low) / 2).clamp(min=MIN_HALF_SIDE)
    x, y = ((centres.T.contiguous() - (low + high) / 2) / half_sides).square().unbind(2)
    is_inside = (torch.maximum(x, y) < 1) & (high > low).all(2)
    return (-2 * (x + y).clamp(max=2)).exp() * is_inside
