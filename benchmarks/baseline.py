"""The losses of casd_release_vgg16 for one image, written the plain way: dense, float32, view by view.

It shares the detector's weights, max pooling, miner and random numbers, so that the two can be held equal.
Shape letters: V views, N proposals, C classes.
"""

import math
from itertools import count

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor, nn
from torchvision.ops import box_iou

from casd.data.records import Record
from casd.modeling.boxes import scale_boxes
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.modeling.mining import Candidates, build_miner
from casd.modeling.pooling import max_pool

POSITIVES, NEGATIVES = 32, 96


def release_losses(model: WeaklySupervisedDetector, record: Record) -> dict[str, Tensor]:
    """As they are for the first 60% of training."""
    sample = model.read_record(record)
    heads, fc, device = model.roi_heads, model.backbone.box_head, model.device
    boxes, view_boxes = (
        torch.tensor(x, device=device) for x in (sample.regions.boxes, sample.place(sample.regions.boxes))
    )
    tags, calls = torch.tensor(sample.image.tags, device=device), count()
    (V, N, _), C = view_boxes.shape, heads.num_classes
    views = torch.arange(V, device=device)[:, None]

    def noise(*shape: int) -> Tensor:
        rng = np.random.default_rng([sample.noise_seed, next(calls)])
        return torch.tensor(rng.random(shape, np.float32), device=device)

    per_view = [
        _pool(model, model.backbone.send(view.data), b)
        for view, b in zip(sample.views, view_boxes, strict=True)
    ]
    pooled, frame, context = map(torch.cat, zip(*per_view, strict=True))
    fc7 = fc(pooled).view(V, N, -1)
    contrast = (heads.detect(fc(frame)) - heads.detect(fc(context))).view(V, N, C)
    scores = heads.classify(fc7) * contrast.softmax(1)
    signs = 2 * F.one_hot(tags, C).sum(0) - 1
    losses = {"loss_mil": 0.05 * (1 - signs * scores.sum(1)).relu().sum(-1).mean()}
    scores = heads.classify(fc7).softmax(-1) * contrast.softmax(1)

    for k, (branch, regressor) in enumerate(zip(heads.branches, heads.regressors, strict=True), 1):
        iou, classes, members = _nearest_seeds(boxes, scores.detach().mean(0)[:, tags], tags)
        labels = torch.where(iou >= 0.6, classes, C)
        row_noise, cell_noise = noise(N, V).T, noise(V, POSITIVES + NEGATIVES, 49)
        positives = _draw(iou >= 0.6, POSITIVES, row_noise)
        negatives = _draw((iou >= 0.1) & (iou < 0.4), NEGATIVES, row_noise)
        drawn = torch.cat([positives, negatives], 1)

        cells = torch.zeros(V, N, 49, device=device)
        cells[views, positives] = cell_noise[:, : positives.shape[1]]
        cells[views, negatives] = cell_noise[:, POSITIVES:][:, : negatives.shape[1]]
        classify = nn.Sequential(fc, branch)
        mask, fall = _invert_attention(classify, pooled, labels.repeat(V), cells.flatten(0, 1))
        fall, masked = fall.view(V, N), torch.zeros(V, N, dtype=torch.bool, device=device)
        for rows, one_in in ((positives, 6), (negatives, 18)):
            worst = rows.gather(1, fall[views, rows].topk(math.ceil(rows.shape[1] / one_in)).indices)
            masked[views, worst] = fall[views, worst] > 0.02
        logits = classify(pooled * torch.where(masked.view(-1, 1, 1, 1), mask, 1)).view(V, N, -1)
        losses[f"loss_refine_{k}"] = 0.1 * F.cross_entropy(logits[views, drawn].mT, labels[drawn])

        targets = members.float() @ view_boxes / members.sum(1, keepdim=True)
        wanted = Box2BoxTransform((10, 10, 5, 5)).get_deltas(
            view_boxes[views, positives].flatten(0, 1), targets[views, positives].flatten(0, 1)
        )
        deltas = regressor(fc7).view(V, N, C, 4)[views, positives, labels[positives]].flatten(0, 1)
        losses[f"loss_box_{k}"] = 0.1 * F.smooth_l1_loss(deltas, wanted, reduction="sum") / drawn.numel()
        scores = branch(fc7).softmax(-1)
    return losses


def _pool(model: WeaklySupervisedDetector, pixels: Tensor, boxes: Tensor) -> list[Tensor]:
    """Each proposal's box, frame and context, (N, 7, 7, D)."""
    backbone = model.backbone
    conv5 = backbone(backbone.prefix((pixels[None] - backbone.mean) / backbone.std))[-1]
    boxes = boxes[None] / 16
    grown = scale_boxes(boxes, 1.8)
    rings = [max_pool(conv5, outer, 7, holes=scale_boxes(outer, 1 / 1.8))[0] for outer in (boxes, grown)]
    return [max_pool(conv5, boxes, 7)[0], *rings]


def _nearest_seeds(boxes: Tensor, scores: Tensor, tags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each proposal: its IoU with its seed, that seed's class, and which proposals are its cluster."""
    eligible = torch.ones_like(scores, dtype=torch.bool)
    unused = torch.zeros_like(scores)
    candidates = Candidates(*(field[None] for field in (boxes, scores, eligible, unused, unused)))
    (tag,) = build_miner("PCLMiner")(candidates).tag
    overlaps = box_iou(boxes, boxes[tag >= 0])
    iou, seed = overlaps.max(1)
    return iou, tags[tag[tag >= 0]][seed], overlaps.T[seed] >= 0.6


def _draw(allowed: Tensor, most: int, noise: Tensor) -> Tensor:
    rows = allowed.nonzero()[:, 0]
    return rows[noise[:, rows].argsort(descending=True)[:, :most]]


def _invert_attention(
    classify: nn.Module, pooled: Tensor, labels: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Every proposal's mask, and how far it lowers the label's probability."""
    classify.eval()
    pooled = pooled.detach().requires_grad_()
    logits = classify(pooled)
    (gradient,) = torch.autograd.grad(logits.gather(1, labels[:, None]).sum(), pooled)
    with torch.no_grad():
        top = (pooled * gradient.mean((1, 2), keepdim=True)).sum(-1).flatten(1).topk(25).indices
        hidden = top.gather(1, noise.gather(1, top).topk(16).indices)
        mask = torch.ones_like(noise).scatter(1, hidden, 0).view(-1, 7, 7, 1)
        fall = (logits.softmax(1) - classify(pooled * mask).softmax(1)).gather(1, labels[:, None])
    classify.train()
    return mask, fall
