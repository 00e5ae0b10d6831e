"""CAP's context classifier: how visible a class still is with a box hidden."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from casd.modeling.boxes import area
from casd.modeling.pooling import area_pool

MAX_IMAGES = 5000
BOXES_PER_IMAGE = 16
IMAGES_PER_STEP = 8
STEPS_PER_DRAW = 1 / 14  # 10k steps beside OICR's 70k of two images


def outside_means(features: Tensor, boxes: Tensor) -> Tensor:
    """(N, D): the mean of a map (D, h, w) with each box (N, 4), in cells, set to zero."""
    features = features.float()
    inside = area_pool(features[None], boxes[None], 1)[0, :, 0, 0] * area(boxes)[:, None]
    return (features.sum((1, 2)) - inside) / features[0].numel()


def fit_classifier(means: Tensor, present: Tensor, draws: int, rng: np.random.Generator) -> nn.Linear:
    """A linear classifier from `means` (images, boxes, D) to their images' tags (images, C)."""
    classifier = nn.Linear(means.shape[-1], present.shape[-1])
    nn.init.zeros_(classifier.weight)
    nn.init.zeros_(classifier.bias)
    optimizer = torch.optim.Adam(classifier.parameters(), 1e-3)
    for _ in range(max(1, round(draws * STEPS_PER_DRAW))):
        rows = rng.integers(len(means), size=IMAGES_PER_STEP)
        logits = classifier(means[rows])
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(logits, present[rows, None].expand_as(logits)).backward()
        optimizer.step()
    return classifier
