"""The losses for one view of one image, a term at a time, on float64 tensors. There is no padding.

`tags` are classes, boxes are lists of four numbers, and `seeds` is `{proposal: (class, weight)}`.
Ties go to the lower index.
"""

import math
from typing import NamedTuple

import torch

from tests.reference.mining import iou
from tests.reference.pooling import area_pool


def softmax(logits, dim):
    return logits.exp() / logits.exp().sum(dim, keepdim=True)


def wsddn_scores(cls, det):
    with_background = torch.cat([cls, 0 * cls], 1) if cls.shape[1] == 1 else cls
    return softmax(with_background, 1)[:, : cls.shape[1]] * softmax(det, 0)


def mil(cls, det, tags):
    p = wsddn_scores(cls, det).sum(0)
    return -sum(p[c].log() if c in tags else (1 - p[c]).log() for c in range(len(p)))


def hinge(cls, det, tags):
    score = (cls * softmax(det, 0)).sum(0)
    return sum((1 - (1 if c in tags else -1) * score[c]).clamp(min=0) for c in range(len(score)))


def spatial(fc7, scores, boxes, tags):
    total = 0
    for c in tags:
        score = scores[:, c].tolist()
        top, *others = sorted(range(len(boxes)), key=score.__getitem__, reverse=True)[:10]
        for r in others:
            if iou(boxes[top], boxes[r]) >= 0.6:
                total += score[r] * ((fc7[top] - fc7[r]) ** 2).sum() / 2 / len(tags)
    return total


class Label(NamedTuple):
    label: int
    weight: float
    seed: int | None


def assign(boxes, seeds, background, positive=0.5, negative=(0, 0.5)):
    """`{proposal: Label}`, without the proposals that are ignored. No seeds means no tags."""
    if not seeds:
        return {r: Label(background, 1, None) for r in range(len(boxes))}
    labels = {}
    for r, box in enumerate(boxes):
        seed = max(sorted(seeds), key=lambda s: iou(box, boxes[s]))
        overlap, (label, weight) = iou(box, boxes[seed]), seeds[seed]
        if overlap >= positive:
            labels[r] = Label(label, weight, seed)
        elif negative[0] <= overlap < negative[1]:
            labels[r] = Label(background, weight, seed)
    return labels


def refinement(logits, labels):
    x = softmax(logits, 1)
    return -sum(weight * x[r, label].log() for r, (label, weight, _) in labels.items()) / len(labels)


def bag_refinement(logits, labels):
    x, background = softmax(logits, 1), logits.shape[1] - 1
    total = sum(one.weight * x[r, background].log() for r, one in labels.items() if one.label == background)
    for bag in {one for one in labels.values() if one.label != background}:
        members = [r for r, one in labels.items() if one == bag]
        total = total + len(members) * bag.weight * x[members, bag.label].mean().log()
    return -total / len(labels)


def deltas(box, target):
    """Faster R-CNN's, with its weights of 10, 10, 5, 5."""
    (x, y, w, h), (tx, ty, tw, th) = (
        ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for x1, y1, x2, y2 in (box, target)
    )
    return [10 * (tx - x) / w, 10 * (ty - y) / h, 5 * math.log(tw / w), 5 * math.log(th / h)]


def box_regression(predicted, boxes, labels, background, to_mean=False):
    """`predicted` is (N, C, 4). The boxes are as this view shows them."""
    total = 0
    for r, (label, weight, seed) in labels.items():
        if label != background:
            near = [box for box in boxes if iou(box, boxes[seed]) >= 0.6] if to_mean else [boxes[seed]]
            target = [sum(edges) / len(near) for edges in zip(*near, strict=True)]
            for value, wanted in zip(predicted[r, label], deltas(boxes[r], target), strict=True):
                error = abs(value - wanted)
                total += weight * (error**2 / 2 if error < 1 else error - 0.5)
    return total / len(labels)


def attention(block, box, size):
    return area_pool(block, box, size).mean(-1).sigmoid()


def distance_to_maximum(maps):
    """One proposal's term of IW (given its map in each view) or of LW (in each block)."""
    target = torch.stack(list(maps)).max(0).values.detach()
    squares = [((target - one) ** 2).sum() for one in maps]
    return sum(square.sqrt() if square > 0 else square for square in squares)


def inverted_attention(pooled, classify, groups, hidden, among, min_drop):
    """Logits for `pooled` (N, S, S, D).

    `groups` holds the positives, then the negatives, as (one_in, [(proposal, label, its cells' noise)]).
    """
    logits = [classify(features) for features in pooled]
    for one_in, members in groups:
        trials = []
        for r, label, noise in members:
            features = pooled[r].detach().requires_grad_()
            (gradient,) = torch.autograd.grad(classify(features)[label], features)
            attended = (features * gradient.mean((0, 1))).sum(-1).flatten().tolist()
            top = sorted(range(len(attended)), key=attended.__getitem__, reverse=True)[:among]
            mask = torch.ones_like(features[..., :1])
            mask.view(-1)[sorted(top, key=noise.__getitem__, reverse=True)[:hidden]] = 0
            masked = classify(pooled[r] * mask)
            trials.append(((softmax(logits[r], 0) - softmax(masked, 0))[label].item(), r, masked))
        for fall, r, masked in sorted(trials, reverse=True)[: math.ceil(len(members) / one_in)]:
            if fall > min_drop:
                logits[r] = masked
    return torch.stack(logits)
