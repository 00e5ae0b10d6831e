"""Training records for the dense detector."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from detectron2.config import CfgNode

from casd.data.crops import random_crop, view_patches
from casd.data.dataset import Dataset
from casd.data.loader import photos_at_hand
from casd.data.records import Record, as_record
from casd.data.sample import Proposals, Sample
from casd.data.seeds import Drawn
from casd.data.views import AreaView
from casd.engine.forecast import Workload
from casd.engine.preparation.base import MAPPER_REGISTRY, TrainingMapper
from casd.engine.preparation.filling import fill_caches
from casd.engine.seeding import Seeding
from casd.errors import InputError
from casd.features import FeatureStore
from casd.modeling.dense import DenseDetector
from casd.proposals.store import ProposalStore

logger = logging.getLogger(__name__)

ENOUGH_DRAWN = 0.1  # from this share of training, drawn photos can teach where edges lie
MAX_DRAWN_REPEATS = 6  # a drawn photo is seen at most this many times as often as another
PATCHES_PER_DRAW = 70  # a crop in a step takes as long as the backbone on this many


@MAPPER_REGISTRY.register()
class DenseMapper(TrainingMapper):
    """Crops of stored features for `DenseDetector`. It also sets that model's view and its trust in seeds."""

    features: FeatureStore

    def __init__(self, cfg: CfgNode, model: DenseDetector, dataset: Dataset, drawn: Drawn) -> None:
        super().__init__(cfg, model, dataset, drawn)
        dense = cfg.MODEL.DENSE
        self.model = model
        self.features = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
        self.proposals = ProposalStore(
            cfg, self.features, cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN, False
        )
        self.read_view = self.features.reader(photos_at_hand(cfg))
        self.seeding = Seeding(cfg, dataset, drawn, Path(cfg.OUTPUT_DIR))
        self.choose_patches = partial(
            view_patches, small_side=dense.SMALL_SEED_SIDE, fewest=dense.MIN_PATCHES, most=dense.MAX_PATCHES
        )
        self.crop_patches = dense.CROP_PATCHES
        self.mirrors = cfg.INPUT.RANDOM_FLIP != "none"
        self.drawn_rows = [row for row, image in enumerate(dataset.images) if image.path in drawn]
        share = len(self.drawn_rows) / len(dataset.images)
        wanted = max(share, min(dense.DRAWN_SHARE, MAX_DRAWN_REPEATS * share))
        # The chance of taking a drawn photo in another's place.
        self.redirected_share = (wanted - share) / (1 - share) if wanted > share else 0.0
        if wanted >= ENOUGH_DRAWN:
            model.seed_trust = model.seed_trust._replace(edges=dense.UNDRAWN_BOX_WEIGHT)

    def use_proposals(self, given: Mapping[Path, Proposals]) -> None:
        self.proposals.from_files |= given

    def workloads(self) -> list[Workload]:
        dense, fixed = self.cfg.MODEL.DENSE, self.model.fixed_view
        areas = (patches * self.model.patch**2 for patches in (dense.MIN_PATCHES, dense.MAX_PATCHES))
        return [
            Workload([fixed or AreaView.of(area)], PATCHES_PER_DRAW, own_labeller_maps=True) for area in areas
        ]

    def prepare(self) -> Self:
        images = self.dataset.images
        self.seeds = self.seeding.run()
        if not any(seeds.sure.any() for seeds in self.seeds):
            raise InputError("The labeller found no object in any photo. Draw a few boxes, and add --boxes.")
        self.model.view_patches = self.choose_patches(images, self.seeds)
        if not self.model.fixed_view:
            logger.info(f"From the seeds' sizes, a photo is seen as {self.model.view_patches} patches.")
        drawn_first = sorted(images, key=lambda image: image.path not in self.drawn)  # they are seen most
        self.computes = not fill_caches(drawn_first, [self.model.view], self.proposals)
        return self

    def record(self, index: int, rng: np.random.Generator, share_done: float) -> Record:
        if rng.random() < self.redirected_share:
            index = int(rng.choice(self.drawn_rows))
        image = self.dataset.images[index]
        views = [self.read_view(image, self.model.view)]
        whole = Sample(
            image, views, self.proposals.lookup(image), self.seeds[index], int(rng.integers(2**31))
        )
        crop = random_crop(whole, self.model.patch, self.crop_patches, rng)
        # Mirroring moves the patches and leaves what each token says, so a left arrow stays a left arrow.
        view = crop.views[0]._replace(mirrored=self.mirrors and rng.random() < 0.5)
        return as_record(replace(crop, views=[view]))
