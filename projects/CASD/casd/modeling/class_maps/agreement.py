"""At test time, boxes that agree with an object in the class maps gain on those that do not.

The head knows better what is in an image, and the maps know better where each object ends.
"""

import torch
from torch import Tensor

from casd.modeling.boxes import pairwise_iou

MAX_LIKELY_CLASSES = 6
MIN_LIKELY_SCORE = 0.1
PULL_IOU, PULL = 0.6, 0.7  # a box this close to an object moves this share of the way to it


def likely_classes(scores: Tensor) -> tuple[int, ...]:
    """What stands in for the tags of an untagged image, given its scores (N, C)."""
    best, classes = scores.amax(0).topk(min(MAX_LIKELY_CLASSES, scores.shape[1]))
    return tuple(sorted(classes[best > MIN_LIKELY_SCORE].tolist()))


def agree(
    boxes: Tensor, scores: Tensor, tags: tuple[int, ...], objects: Tensor, weights: Tensor, strength: float
) -> tuple[Tensor, Tensor]:
    """Multiply each score by 1 - strength + strength * weight * IoU², for the best object of its class.

    Args: boxes (N, 1 or C, 4), scores (N, C), and `find_seeds`' objects (n, 4) and weights (n, T).
    Returns: boxes (N, C, 4) and scores (N, C).
    """
    boxes, agreement = boxes.expand(*scores.shape, 4).clone(), torch.zeros_like(scores)
    if len(objects):
        columns = list(tags)
        own = boxes[:, columns].transpose(0, 1)  # (T, N, 4)
        iou = pairwise_iou(own, objects[None]) * (weights.T > 0)[:, None]
        agreement[:, columns] = (iou**2 * weights.T[:, None]).amax(-1).T
        closest, nearest = iou.max(-1)
        boxes[:, columns] = own.lerp(objects[nearest], PULL * (closest[..., None] > PULL_IOU)).transpose(0, 1)
    return boxes, scores * (1 - strength + strength * agreement)
