"""From a data set to training records: the resumable stages before training, and the mapper over them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from fvcore.common.registry import Registry

from casd.data.crops import random_crop, view_patches
from casd.data.dataset import Dataset, TaggedImage
from casd.data.loader import tags_as_annotations
from casd.data.mapper import MultiViewMapper
from casd.data.records import Record, as_record
from casd.data.sample import Proposals, Sample
from casd.data.seeds import Drawn, Seeds
from casd.data.views import View, main_view
from casd.engine.context import context_scores
from casd.engine.seeding import Seeding
from casd.errors import InputError
from casd.features import FeatureStore
from casd.modeling.dense import DenseDetector
from casd.modeling.detector import Detector
from casd.modeling.meta_arch import WeaklySupervisedDetector, learns_from_seeds
from casd.parallel import chunks, spread
from casd.progress import progress
from casd.proposals.store import ProposalStore
from casd.registry import check_part

logger = logging.getLogger(__name__)

MAPPER_REGISTRY = Registry("MAPPER")
ENOUGH_DRAWN = 0.1  # from this share of training, drawn photos can teach where edges lie
MAX_DRAWN_REPEATS = 6  # a drawn photo is seen at most this many times as often as another


class TrainingMapper:
    """Makes a model's training records. It reads its settings when built, and does long work in `prepare`.

    Attributes:
        features: its cache of the model's frozen maps, if it has one.
        seeds: each photo's, once it is prepared.
    """

    def __init__(self, cfg: CfgNode, model: Detector, dataset: Dataset, drawn: Drawn) -> None:
        self.cfg, self.drawn = cfg, drawn
        self.dataset = Dataset(dataset.classes, dataset.images)  # without the annotated objects
        self.features: FeatureStore | None = None
        self.seeds: list[Seeds] = []

    def use_proposals(self, given: Mapping[Path, Proposals]) -> None:
        if given:
            raise InputError("This detector takes no proposals, so it cannot use a proposal file.")

    def prepare(self) -> Self:
        raise NotImplementedError

    def record(self, index: int, rng: np.random.Generator, share_done: float) -> Record:
        """A photo's record, whose randomness all comes from `rng`."""
        raise NotImplementedError

    def dataset_dicts(self) -> list[Record]:
        """The data set to give Detectron2's loader, along with this mapper."""
        return [
            {"index": index, "file_name": str(image.path), "height": image.height, "width": image.width}
            | tags_as_annotations(image)
            for index, image in enumerate(self.dataset.images)
        ]

    def __call__(self, dataset_dict: Record) -> Record:
        """For Detectron2's loader, which seeds NumPy in each worker and does not tell it the step."""
        record = self.record(dataset_dict["index"], np.random.default_rng(np.random.randint(2**31)), 0.0)
        record.pop("share_done", None)  # the model reads it from the event storage
        return record


def build_mapper(
    cfg: CfgNode, model: Detector, dataset: Dataset, drawn: Drawn | None = None
) -> TrainingMapper:
    arguments = cfg, model, dataset, drawn or {}
    check_part(MAPPER_REGISTRY, "mapper", cfg.DATALOADER.MAPPER, *arguments)
    return MAPPER_REGISTRY.get(cfg.DATALOADER.MAPPER)(*arguments)


@MAPPER_REGISTRY.register()
class RegionMapper(TrainingMapper):
    """Views and proposals for `WeaklySupervisedDetector`. It also fills that model's class maps."""

    features: FeatureStore

    def __init__(self, cfg: CfgNode, model: WeaklySupervisedDetector, dataset: Dataset, drawn: Drawn) -> None:
        super().__init__(cfg, model, dataset, drawn)
        self.class_maps = model.class_maps
        self.features = FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB)
        self.proposals = ProposalStore(cfg, self.features, cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN)
        self.draw = MultiViewMapper(cfg, self.features.load_onto_device, model.draw_proposals)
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

    def prepare(self) -> Self:
        images, drawn = self.dataset.images, self.drawn
        views = list(dict.fromkeys([main_view(self.cfg), *self.draw.possible_views()]))
        fill_caches(images, views, self.proposals)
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

    def prepare(self) -> Self:
        images = self.dataset.images
        self.seeds = self.seeding.run()
        if not any(seeds.sure.any() for seeds in self.seeds):
            raise InputError("The labeller found no object in any photo. Draw a few boxes, and add --boxes.")
        self.model.view_patches = self.choose_patches(images, self.seeds)
        if not self.model.fixed_view:
            logger.info(f"From the seeds' sizes, a photo is seen as {self.model.view_patches} patches.")
        fill_caches(images, [self.model.view], self.proposals)
        return self

    def record(self, index: int, rng: np.random.Generator, share_done: float) -> Record:
        if rng.random() < self.redirected_share:
            index = int(rng.choice(self.drawn_rows))
        image = self.dataset.images[index]
        (views,) = self.features.compute([image], [self.model.view])
        whole = Sample(
            image, views, self.proposals.lookup(image), self.seeds[index], int(rng.integers(2**31))
        )
        crop = random_crop(whole, self.model.patch, self.crop_patches, rng)
        # Mirroring moves the patches and leaves what each token says, so a left arrow stays a left arrow.
        view = crop.views[0]._replace(mirrored=self.mirrors and rng.random() < 0.5)
        return as_record(replace(crop, views=[view]))


def fill_caches(images: Sequence[TaggedImage], views: Sequence[View], proposals: ProposalStore) -> None:
    """Compute what is missing. The processes of a machine share the work, as they share its disk."""
    features = proposals.features
    features.reserve(images, views)
    comm.synchronize()  # so that no process makes room while another writes

    def fill(batch: Sequence[TaggedImage]) -> Sequence[TaggedImage]:
        needed = [view for view in views if any(features.missing(image, [view]) for image in batch)]
        if proposals.view and proposals.view not in needed and any(map(proposals.lacks, batch)):
            needed.append(proposals.view)
        for image, inputs in zip(batch, features.compute(batch, needed), strict=True):
            proposals.lookup(image, inputs)
        return batch

    mine = images[comm.get_local_rank() :: comm.get_local_size()]
    todo = [image for image in mine if features.missing(image, views) or proposals.lacks(image)]
    batches = chunks(todo, features.backbone.images_per_pass(views))
    done = (image for batch in spread(fill, batches) for image in batch)
    for _ in progress(done, "Features and proposals", len(todo)):
        pass
    comm.synchronize()
