"""Drawing what a training step sees of an image: its views and its proposals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from PIL import Image, ImageEnhance
from torchvision.ops import box_iou

from casd.data.dataset import TaggedImage
from casd.data.sample import Hints, Proposals, Sample, ViewInput
from casd.data.views import View, arrange, training_scales

Recolour = Callable[[Image.Image], Image.Image]
ViewLoader = Callable[[TaggedImage, Sequence[View], Recolour | None], list[ViewInput]]

NEAR_SEED_IOU = 0.3
SEED_JITTER = 0.15  # standard deviation of an edge's shift, as a share of the side


class MultiViewMapper:
    """Makes a `Sample`, whose randomness all comes from the generator that it is given."""

    @configurable
    def __init__(
        self,
        *,
        load_views: ViewLoader,
        scales: list[View],
        pattern: Sequence[tuple[int, bool]],
        random_flip: str,
        photometric_from: float,
        proposals_per_step: int,
        seed_bias: float,
        jittered_seeds: int,
    ) -> None:
        self.load_views = load_views
        self.scales = scales
        self.pattern = pattern
        self.scales_per_step = 1 + max(index for index, _ in pattern)
        self.random_flip = random_flip
        self.photometric_from = photometric_from
        self.proposals_per_step = proposals_per_step
        self.seed_bias = seed_bias
        self.jittered_seeds = jittered_seeds

    @classmethod
    def from_config(cls, cfg: CfgNode, load_views: ViewLoader) -> dict[str, Any]:
        return {
            "load_views": load_views,
            "scales": training_scales(cfg),
            "pattern": cfg.INPUT.VIEWS,
            "random_flip": cfg.INPUT.RANDOM_FLIP,
            "photometric_from": cfg.INPUT.PHOTOMETRIC_FROM,
            "proposals_per_step": cfg.PROPOSALS.PER_STEP,
            "seed_bias": cfg.PROPOSALS.SEED_BIAS,
            "jittered_seeds": cfg.PROPOSALS.JITTERED_SEEDS,
        }

    def possible_views(self) -> list[View]:
        """Every view that can be drawn: the set to cache."""
        views = arrange(self.pattern, self.scales)
        if len(self.scales) > self.scales_per_step:
            views = [scale._replace(flipped=view.flipped) for scale in self.scales for view in views]
        if self.random_flip == "horizontal":
            views += _flip(views)
        return list(dict.fromkeys(views))

    def __call__(
        self,
        image: TaggedImage,
        proposals: Proposals,
        hints: Hints | None,
        rng: np.random.Generator,
        progress: float,
    ) -> Sample:
        views = self._draw_views(image, rng, progress)
        proposals, values = self._draw_proposals(image, proposals, hints, rng)
        return Sample(image, views, proposals, values, int(rng.integers(2**62)), progress)

    def _draw_views(self, image: TaggedImage, rng: np.random.Generator, progress: float) -> list[ViewInput]:
        scales = self.scales
        if len(scales) > self.scales_per_step:
            scales = [scales[index] for index in rng.permutation(len(scales))]
        views = arrange(self.pattern, scales)
        flip = self.random_flip if rng.random() < 0.5 else "none"
        recolour = (lambda photo: _jitter_colour(photo, rng)) if progress >= self.photometric_from else None
        loaded = self.load_views(image, _flip(views) if flip == "horizontal" else views, recolour)
        return [view._replace(mirrored=flip == "features") for view in loaded]

    def _draw_proposals(
        self, image: TaggedImage, proposals: Proposals, hints: Hints | None, rng: np.random.Generator
    ) -> tuple[Proposals, np.ndarray]:
        seeds = np.zeros((0, 4), np.float32) if hints is None else hints.seeds
        added = np.concatenate([seeds, _jitter_boxes(seeds, self.jittered_seeds, image, rng)])
        boxes = np.concatenate([added, proposals.boxes])
        objectness = None if proposals.objectness is None else np.pad(proposals.objectness, (len(added), 0))
        values = np.zeros((len(boxes), len(image.tags)), np.float32)
        if hints is not None:
            values[: len(seeds)] = hints.values[: len(seeds)]
            values[len(added) :][: len(hints.values) - len(seeds)] = hints.values[len(seeds) :]

        if 0 < self.proposals_per_step < len(boxes):
            # The earliest of exponential clocks are a weighted draw without replacement.
            clock = rng.exponential(size=len(boxes))
            overlaps = box_iou(torch.from_numpy(boxes), torch.from_numpy(seeds)).numpy()
            clock[(overlaps > NEAR_SEED_IOU).any(1)] /= self.seed_bias
            clock[: len(added)] = 0
            rows = np.sort(np.argsort(clock, kind="stable")[: self.proposals_per_step])
            boxes, values = boxes[rows], values[rows]
            objectness = None if objectness is None else objectness[rows]
        return Proposals(boxes, objectness), values


def _flip(views: list[View]) -> list[View]:
    return [view._replace(flipped=not view.flipped) for view in views]


def _jitter_colour(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        photo = enhancer(photo).enhance(1.5 ** rng.uniform(-1, 1))
    return photo


def _jitter_boxes(boxes: np.ndarray, count: int, image: TaggedImage, rng: np.random.Generator) -> np.ndarray:
    if len(boxes) == 0:
        return boxes
    chosen = boxes[np.arange(count) % len(boxes)]
    shifts = rng.normal(0, SEED_JITTER, (count, 4)).clip(-0.4, 0.4) * np.tile(
        chosen[:, 2:] - chosen[:, :2], 2
    )
    return (chosen + shifts).clip(0, [image.width, image.height] * 2).astype(np.float32)
