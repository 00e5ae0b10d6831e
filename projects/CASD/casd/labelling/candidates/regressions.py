"""The judge's two regressions: a correction to each candidate's score, and one to its edges."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor

from casd.labelling.candidates.examples import Described, Examples, Truth
from casd.modeling.boxes import pairwise_iou

RATE, BIAS_RATE = 0.04, 0.3
EDGE_IOU = 0.35  # a candidate that overlaps a drawn box this much learns its edges
MOST_SHIFT = 0.5  # of a side
CONSTANT = 10.0  # a feature this large escapes the weight decay


def fit_scores(examples: Sequence[Examples], settings: CfgNode) -> tuple[Tensor, Tensor]:
    """Logistic regression on top of the priors: its weight (F, K) and bias (K,)."""
    features, priors, targets, weights = map(torch.cat, zip(*examples, strict=True))
    weight, bias = torch.zeros(features.shape[1], priors.shape[1]), torch.zeros(priors.shape[1])
    optimizer = torch.optim.Adam([{"params": [weight]}, {"params": [bias]}], betas=(0.8, 0.95))
    for step in range(settings.STEPS):
        for group, rate in zip(optimizer.param_groups, (RATE, BIAS_RATE), strict=True):
            group["lr"] = rate * (1 - step / settings.STEPS)
        errors = weights * (corrected(priors, features, weight, bias).sigmoid() - targets)
        weight.grad = (errors.to(features.dtype).T @ features).T.float() + 2 * settings.DECAY * weight
        bias.grad = errors.sum(0)
        optimizer.step()
    return weight, bias


def corrected(priors: Tensor, features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return priors + (features @ weight.to(features.dtype)).float() + bias


def fit_edges(drawn: Sequence[tuple[Described, Truth]], decay: float) -> Tensor:
    """Ridge regression (F + 1, 4). Of the candidates on a drawn box, the likeliest picks count most."""
    inputs, shifts = [], []
    for photo, truth in drawn:
        wanted, classes = truth.boxes[truth.is_sure], truth.classes[truth.is_sure]
        overlaps = pairwise_iou(photo.boxes, wanted)
        rows, columns = ((overlaps > EDGE_IOU) & (overlaps == overlaps.amax(1, keepdim=True))).nonzero().T
        merits = torch.full_like(overlaps, -1e4)
        merits[rows, columns] = photo.priors[rows, classes[columns]]
        roots = merits.softmax(0)[rows, columns, None].sqrt()
        inputs.append(roots * _with_constant(photo.features[rows]))
        shifts.append(roots * (wanted[columns] - photo.boxes[rows]) / _sides(photo.boxes[rows]))
    x, y = torch.cat(inputs), torch.cat(shifts)
    return torch.linalg.solve(x.T @ x + decay * torch.eye(x.shape[1]), x.T @ y)


def move_edges(boxes: Tensor, features: Tensor, regression: Tensor) -> Tensor:
    shifts = (_with_constant(features) @ regression).clamp(-MOST_SHIFT, MOST_SHIFT)
    return (boxes + shifts * _sides(boxes)).clamp(0, 1)


def _with_constant(features: Tensor) -> Tensor:
    return torch.cat([features.float(), torch.full((len(features), 1), CONSTANT)], 1)


def _sides(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3).repeat(1, 2)
