"""Drawing what a training step sees of an image: its views and its proposals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from PIL import Image, ImageEnhance

from casd.data.dataset import TaggedImage
from casd.data.records import Record, as_record
from casd.data.sample import Proposals, Recolour, Sample, ViewInput
from casd.data.seeds import Seeds
from casd.data.views import View, arrange, training_scales

ViewLoader = Callable[[TaggedImage, Sequence[View], Recolour | None], list[ViewInput]]
ProposalDrawer = Callable[[TaggedImage, Proposals, Seeds, np.random.Generator], Proposals]


class MultiViewMapper:
    """Makes a training record, whose randomness all comes from the generator that it is given."""

    @configurable
    def __init__(
        self,
        *,
        load_views: ViewLoader,
        scales: list[View],
        pattern: Sequence[tuple[int, bool]],
        random_flip: str,
        photometric_from: float,
        draw_proposals: ProposalDrawer,
    ) -> None:
        self.load_views = load_views
        self.scales = scales
        self.pattern = pattern
        self.scales_per_step = 1 + max(index for index, _ in pattern)
        self.random_flip = random_flip
        self.photometric_from = photometric_from
        self.draw_proposals = draw_proposals

    @classmethod
    def from_config(
        cls, cfg: CfgNode, load_views: ViewLoader, draw_proposals: ProposalDrawer
    ) -> dict[str, Any]:
        return {
            "load_views": load_views,
            "scales": training_scales(cfg),
            "pattern": cfg.INPUT.VIEWS,
            "random_flip": cfg.INPUT.RANDOM_FLIP,
            "photometric_from": cfg.INPUT.PHOTOMETRIC_FROM,
            "draw_proposals": draw_proposals,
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
        proposals: Proposals | None,
        seeds: Seeds,
        rng: np.random.Generator,
        share_done: float,
    ) -> Record:
        """With no proposals, the model generates and draws them."""
        views = self._draw_views(image, rng, share_done)
        if proposals is not None:
            proposals = self.draw_proposals(image, proposals, seeds, rng)
        return as_record(Sample(image, views, proposals, seeds, int(rng.integers(2**62)), share_done))

    def _draw_views(self, image: TaggedImage, rng: np.random.Generator, share_done: float) -> list[ViewInput]:
        scales = self.scales
        if len(scales) > self.scales_per_step:
            scales = [scales[index] for index in rng.permutation(len(scales))]
        views = arrange(self.pattern, scales)
        flip = self.random_flip if rng.random() < 0.5 else "none"
        recolour = (lambda photo: _jitter_colour(photo, rng)) if share_done >= self.photometric_from else None
        loaded = self.load_views(image, _flip(views) if flip == "horizontal" else views, recolour)
        return [view._replace(mirrored=flip == "features") for view in loaded]


def _flip(views: list[View]) -> list[View]:
    return [view._replace(flipped=not view.flipped) for view in views]


def _jitter_colour(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        photo = enhancer(photo).enhance(1.5 ** rng.uniform(-1, 1))
    return photo
