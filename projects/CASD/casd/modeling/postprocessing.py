"""From scored boxes to detections."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from casd.data.dataset import Detections

# These bound the cost of NMS, however many proposals and classes there are.
CANDIDATES_PER_DETECTION = 20
CANDIDATES_OF_ONE_CLASS = 5  # for each detection, so that a crowded class leaves room for the others


@dataclass(frozen=True)
class Postprocessor:
    min_score: float
    nms_iou: float
    max_detections: int

    def __call__(self, boxes: Tensor, scores: Tensor, tags: tuple[int, ...] | None = None) -> Detections:
        """Per-class NMS on one image's boxes (N, 1 or C, 4) and scores (N, C).

        With `tags`, only those classes are found, and each keeps its best box however low it scores.
        """
        candidates = self.candidates(boxes, scores, tags)
        is_valid = candidates[0] > 0
        rank, boxes, classes, scores = (values[is_valid] for values in candidates)
        kept = batched_nms(boxes, rank, classes, self.nms_iou)[: self.max_detections]
        kept = kept[scores[kept].argsort(descending=True, stable=True)]
        return Detections(*(values[kept].cpu().numpy() for values in (boxes, classes, scores)))

    def candidates(
        self, boxes: Tensor, scores: Tensor, tags: tuple[int, ...] | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The ranks, boxes, classes and scores of the best few. A rank below 0 only fills the list."""
        boxes = boxes.expand(*scores.shape, 4)
        rank = scores.masked_fill((scores <= self.min_score) | (boxes[..., 2:] <= boxes[..., :2]).any(-1), -1)
        if tags is not None:
            columns = torch.tensor(tags, dtype=torch.int64, device=scores.device)
            rank = torch.full_like(rank, -1).index_copy(1, columns, rank[:, columns])
            rank[scores[:, columns].argmax(0), columns] = torch.inf
        rank, best_rows = rank.topk(min(len(rank), CANDIDATES_OF_ONE_CLASS * self.max_detections), dim=0)
        rank, cells = rank.flatten().topk(min(rank.numel(), CANDIDATES_PER_DETECTION * self.max_detections))
        rows, classes = best_rows.flatten()[cells], cells % scores.shape[1]
        return rank, boxes[rows, classes], classes, scores[rows, classes]
