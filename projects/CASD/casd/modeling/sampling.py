"""Drawing the proposals that a training step sees."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from detectron2.config import CfgNode

from casd.data.dataset import TaggedImage
from casd.data.sample import Proposals
from casd.data.seeds import Seeds
from casd.modeling.boxes import pairwise_iou

NEAR_SEED_IOU = 0.3
SEED_JITTER = 0.15  # standard deviation of an edge's shift, as a share of the side


@dataclass(frozen=True)
class ProposalSampler:
    """config.py explains the settings, under PROPOSALS."""

    per_step: int = 0
    seed_bias: float = 1.0
    jittered_seeds: int = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> Self:
        return cls(cfg.PROPOSALS.PER_STEP, cfg.PROPOSALS.SEED_BIAS, cfg.PROPOSALS.JITTERED_SEEDS)

    def __call__(
        self, image: TaggedImage, proposals: Proposals, seeds: Seeds, rng: np.random.Generator
    ) -> Proposals:
        """Jittered seeds, then drawn proposals. They leave room for the seeds, which the model adds."""
        objects = seeds.boxes[seeds.sure]
        jittered = _jitter_boxes(objects, self.jittered_seeds, image, rng)
        offered = proposals.after(jittered)
        total = len(objects) + len(offered.boxes)
        if not 0 < self.per_step < total:
            return offered

        # The earliest of exponential clocks are a weighted draw without replacement.
        clock = rng.exponential(size=total)[len(objects) :]
        overlaps = pairwise_iou(torch.from_numpy(offered.boxes), torch.from_numpy(objects)).numpy()
        clock[(overlaps > NEAR_SEED_IOU).any(1)] /= self.seed_bias
        clock[: len(jittered)] = 0
        room = max(self.per_step - len(objects), 1)
        earliest = np.argsort(clock, kind="stable")[:room]
        return offered.take(np.sort(earliest))


def _jitter_boxes(boxes: np.ndarray, count: int, image: TaggedImage, rng: np.random.Generator) -> np.ndarray:
    if len(boxes) == 0:
        return boxes
    chosen = boxes[np.arange(count) % len(boxes)]
    sides = np.tile(chosen[:, 2:] - chosen[:, :2], 2)
    shifts = rng.normal(0, SEED_JITTER, (count, 4)).clip(-0.4, 0.4) * sides
    return (chosen + shifts).clip(0, [image.width, image.height] * 2).astype(np.float32)
