"""Training records for the detector that scores proposals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from detectron2.config import CfgNode

from casd.data.dataset import Dataset, TaggedImage
from casd.data.loader import photos_at_hand
from casd.data.mapper import MultiViewMapper
from casd.data.records import Record
from casd.data.sample import Proposals, Recolour, ViewInput
from casd.data.seeds import Drawn, Seeds
from casd.data.views import View, main_view
from casd.engine.context import context_scores
from casd.engine.forecast import Workload
from casd.engine.preparation.base import MAPPER_REGISTRY, TrainingMapper
from casd.engine.preparation.filling import fill_caches
from casd.engine.seeding import Seeding
from casd.errors import InputError
from casd.features import FeatureStore
from casd.labelling.fitting import Lesson
from casd.modeling.meta_arch import WeaklySupervisedDetector, learns_from_seeds
from casd.proposals.store import ProposalStore

PATCHES_PER_DRAW = 140  # a photo in a step of voc.yaml takes as long as the backbone on this many


@MAPPER_REGISTRY.register()
class RegionMapper(TrainingMapper):
    """Views and proposals for `WeaklySupervisedDetector`. It also fills that model's class maps."""

    features: FeatureStore

    def __init__(self, cfg: CfgNode, model: WeaklySupervisedDetector, dataset: Dataset, drawn: Drawn) -> None:
        super().__init__(cfg, model, dataset, drawn)
        self.class_maps = model.class_maps
        self.features = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
        self.proposals = ProposalStore(cfg, self.features, cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN)
        # A GPU computes the maps that are not cached in the model, a batch at a time.
        self.reuses = cfg.DATALOADER.REUSE_FROM_PHOTOS > 0 and model.device.type == "cpu"
        self.read_view = self.features.reader(photos_at_hand(cfg) * len(cfg.INPUT.VIEWS))
        self.draw = MultiViewMapper(cfg, self._load_views, model.draw_proposals)
        self.views = list(dict.fromkeys([main_view(cfg), *self.draw.possible_views()]))
        self.seeding = Seeding(cfg, dataset, drawn, Path(cfg.OUTPUT_DIR)) if learns_from_seeds(cfg) else None
        self.needs_context = any(miner.needs == "context" for miner in model.roi_heads.miners)
        self.context: list[np.ndarray] = []
        if self.needs_context and model.learns_proposals:
            raise InputError(
                "Context scores need fixed proposals. Choose another PROPOSALS.GENERATOR or miner."
            )
        if drawn and not (model.roi_heads.miners or model.learns_proposals):
            raise InputError(
                "This config learns from tags alone, so it cannot use drawn boxes. Choose another."
            )

    def use_proposals(self, given: Mapping[Path, Proposals]) -> None:
        self.proposals.from_files |= given

    def workloads(self) -> list[Workload]:
        return [Workload(self.views, PATCHES_PER_DRAW, own_labeller_maps=False)] if self.class_maps else []

    def prepare(self) -> Self:
        images, drawn = self.dataset.images, self.drawn
        if self.class_maps:  # their photos are read many times, so they get room first
            lesson = Lesson.plan(self.cfg, images, len(self.dataset.classes))
            self.features.reserve(lesson.images, self.views[:1])
        is_whole = fill_caches(images, self.views, self.proposals)
        self.computes = self.reuses and not is_whole
        if self.seeding:
            self.seeds = self.seeding.run(self.features)
            if self.class_maps:
                self.class_maps.load_state_dict(self.seeding.fitted_state(self.features))
        else:
            self.seeds = [Seeds.from_drawn(drawn[i.path]) if i.path in drawn else Seeds() for i in images]
        if self.needs_context:
            self.context = context_scores(self.cfg, self.dataset, self.proposals)
        return self

    def record(self, index: int, rng: np.random.Generator, share_done: float) -> Record:
        image = self.dataset.images[index]
        proposals = self.proposals.lookup(image)
        if proposals is not None and self.context:
            proposals = proposals._replace(context=self.context[index])
        return self.draw(image, proposals, self.seeds[index], rng, share_done)

    def _load_views(
        self, image: TaggedImage, views: Sequence[View], recolour: Recolour | None
    ) -> list[ViewInput]:
        if self.computes and not recolour:
            return [self.read_view(image, view) for view in views]
        return self.features.load_onto_device(image, views, recolour)
