"""At test time, boxes that agree with an object in the class maps gain on those that do not.

The head knows better what is in an image, and the maps know better where each object ends.
"""

from dataclasses import dataclass
from typing import Self

import torch
from detectron2.config import CfgNode
from torch import Tensor

from casd.data.seeds import Seeds
from casd.modeling.boxes import pairwise_iou


@dataclass(frozen=True)
class Agreement:
    """config.py explains the settings, under TEST."""

    strength: float
    max_classes: int
    min_score: float
    pull_iou: float
    pull: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        keys = cfg.TEST.AGREEMENT
        return cls(cfg.TEST.CLASS_MAP_AGREEMENT, keys.MAX_CLASSES, keys.MIN_SCORE, keys.PULL_IOU, keys.PULL)

    def likely_classes(self, scores: Tensor) -> tuple[int, ...]:
        """What stands in for the tags of an untagged image, given its scores (N, C)."""
        best, classes = scores.amax(0).topk(min(self.max_classes, scores.shape[1]))
        return tuple(sorted(classes[best > self.min_score].tolist()))

    def __call__(
        self, boxes: Tensor, scores: Tensor, tags: tuple[int, ...], objects: Seeds
    ) -> tuple[Tensor, Tensor]:
        """Multiply each score by 1 - strength + strength * weight * IoU², for the best object of its class.

        Args: boxes (N, 1 or C, 4), scores (N, C), and the objects that the class maps show for `tags`.
        Returns: boxes (N, C, 4) and scores (N, C).
        """
        boxes, agreement = boxes.expand(*scores.shape, 4).clone(), torch.zeros_like(scores)
        if len(objects.boxes):
            columns = list(tags)
            targets, weights = torch.from_numpy(objects.boxes), torch.from_numpy(objects.weights)
            same_class = torch.tensor(columns)[:, None] == torch.from_numpy(objects.classes)  # (T, n)
            own = boxes[:, columns].transpose(0, 1)  # (T, N, 4)
            iou = pairwise_iou(own, targets[None]) * same_class[:, None]
            agreement[:, columns] = (iou**2 * weights).amax(-1).T
            closest, nearest = iou.max(-1)
            pull = self.pull * (closest[..., None] > self.pull_iou)
            boxes[:, columns] = own.lerp(targets[nearest], pull).transpose(0, 1)
        return boxes, scores * (1 - self.strength + self.strength * agreement)
