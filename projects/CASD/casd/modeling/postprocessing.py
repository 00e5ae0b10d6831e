"""From scored boxes to detections. Shape letters: B images, N boxes, C classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from casd.data.dataset import Detections

# These bound the cost of NMS, however many proposals and classes there are.
CANDIDATES_PER_DETECTION = 20
CANDIDATES_OF_ONE_CLASS = 5  # for each detection, so that a crowded class leaves room for the others
TRIED_FIRST = 4  # for each detection; the rest matter only if too few of these survive

OnlyClasses = tuple[int, ...] | None


@dataclass(frozen=True)
class Postprocessor:
    min_score: float
    nms_iou: float
    max_detections: int

    def __call__(self, boxes: Tensor, scores: Tensor, tags: Sequence[OnlyClasses] = ()) -> list[Detections]:
        """Per-class NMS on each image's boxes (B, N, 1 or C, 4) and scores (B, N, C).

        Where an image has `tags`, only those classes are found, and each keeps its best box however low it
        scores.
        """
        on_host = (values.cpu().numpy() for values in self.candidates(boxes, scores, tags))
        return list(map(self._survivors, *on_host, strict=True))

    def candidates(
        self, boxes: Tensor, scores: Tensor, tags: Sequence[OnlyClasses] = ()
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The ranks, boxes, classes and scores of each image's best few. A rank below 0 only fills a list."""
        boxes, (_, num_boxes, num_classes) = boxes.expand(*scores.shape, 4), scores.shape
        rank = scores.masked_fill((scores <= self.min_score) | (boxes[..., 2:] <= boxes[..., :2]).any(-1), -1)
        for image, classes in enumerate(tags):
            if classes is not None:
                rank[image] = _only(classes, rank[image], scores[image])
        rank, best_rows = rank.topk(min(num_boxes, CANDIDATES_OF_ONE_CLASS * self.max_detections), dim=1)
        rank = rank.flatten(1)
        rank, cells = rank.topk(min(rank.shape[1], CANDIDATES_PER_DETECTION * self.max_detections))
        rows, labels = best_rows.flatten(1).gather(1, cells), cells % num_classes
        images = torch.arange(len(scores), device=scores.device)[:, None]
        return rank, boxes[images, rows, labels], labels, scores[images, rows, labels]

    def _survivors(
        self, rank: np.ndarray, boxes: np.ndarray, classes: np.ndarray, scores: np.ndarray
    ) -> Detections:
        most, valid = self.max_detections, np.count_nonzero(rank > 0)
        for count in sorted({min(TRIED_FIRST * most, valid), valid}):
            tried = (torch.from_numpy(values[:count]) for values in (boxes, rank, classes))
            kept = batched_nms(*tried, self.nms_iou).numpy()[:most]
            if len(kept) == most:
                break
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        return Detections(boxes[kept], classes[kept], scores[kept])


def _only(classes: tuple[int, ...], rank: Tensor, scores: Tensor) -> Tensor:
    """One image's ranks (N, C) without the other classes, and with the best box of each of these first."""
    columns = torch.tensor(classes, dtype=torch.int64, device=scores.device)
    rank = torch.full_like(rank, -1).index_copy(1, columns, rank[:, columns])
    rank[scores[:, columns].argmax(0), columns] = torch.inf
    return rank
