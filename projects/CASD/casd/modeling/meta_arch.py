"""The detector: a backbone, proposals that are given or generated, region pooling and the heads."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from detectron2.utils.events import EventStorage, get_event_storage
from torch import Tensor

from casd.data.dataset import Detections, TaggedImage
from casd.data.records import Record, RecordReader, as_instances, as_record
from casd.data.sample import Batch, Sample, ViewInput, collate, render_views, send
from casd.data.views import View, arrange, inference_views, training_scales
from casd.errors import InputError
from casd.format_1 import upgrade_config
from casd.modeling import distillation
from casd.modeling.backbones import SplitBackbone, build_split_backbone, patches_of
from casd.modeling.class_maps import Agreement, ClassMaps, build_class_maps
from casd.modeling.detector import Detector
from casd.modeling.explanations import explain
from casd.modeling.generator import FixedGenerator, ProposalGenerator, generator_class
from casd.modeling.mining import build_miners
from casd.modeling.postprocessing import Postprocessor
from casd.modeling.precision import autocast
from casd.modeling.regions import RegionPooler, block_outputs
from casd.modeling.roi_heads import CASDROIHeads, Mined, Noise
from casd.modeling.sampling import ProposalSampler

SPREAD_PERIOD = 20  # steps between readings of `attention_spread`, each of which waits for the device


def learns_from_seeds(cfg: CfgNode) -> bool:
    """Whether any part of the detector would use a labeller's seeds."""
    learnt_proposals = not issubclass(generator_class(cfg), FixedGenerator)
    return learnt_proposals or any(miner.needs == "seeds" for miner in build_miners(cfg))


@META_ARCH_REGISTRY.register()
class WeaklySupervisedDetector(Detector):
    @configurable
    def __init__(
        self,
        *,
        read_record: RecordReader,
        backbone: SplitBackbone,
        proposal_generator: ProposalGenerator,
        draw_proposals: ProposalSampler,
        pooler: RegionPooler,
        roi_heads: CASDROIHeads,
        class_maps: ClassMaps | None,
        agreement: Agreement,
        postprocessor: Postprocessor,
        training_views: Sequence[View],
        total_steps: int,
    ) -> None:
        super().__init__()
        self.read_record = read_record
        self.backbone = backbone
        self.proposal_generator = proposal_generator
        self.draw_proposals = draw_proposals
        self.pooler = pooler
        self.roi_heads = roi_heads
        self.class_maps = class_maps
        self.agreement = agreement
        self.postprocessor = postprocessor
        self.training_views = training_views
        self.total_steps = total_steps
        self.learns_proposals = not isinstance(proposal_generator, FixedGenerator)
        self._last_mined: tuple[TaggedImage, list[Mined]] | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        cfg = cfg.clone()
        upgrade_config(cfg)
        backbone = build_split_backbone(cfg)
        heads, box = cfg.MODEL.ROI_HEADS, cfg.MODEL.ROI_BOX_HEAD
        has_class_maps = cfg.LABELLER.NAME == "ClassMapLabeller" and learns_from_seeds(cfg)
        return {
            "read_record": RecordReader(inference_views(cfg), backbone.size_multiple, cfg.INPUT.FORMAT),
            "backbone": backbone,
            "proposal_generator": generator_class(cfg)(cfg, backbone),
            "draw_proposals": ProposalSampler.from_config(cfg),
            "pooler": RegionPooler(
                box.POOLER_TYPE,
                box.POOLER_RESOLUTION,
                box.POOLER_SCALE,
                box.OBJECTNESS_GAIN,
                cfg.MODEL.MIL.CONTRAST_RATIO,
            ),
            "roi_heads": ROI_HEADS_REGISTRY.get(heads.NAME)(cfg, backbone.box_features),
            "class_maps": build_class_maps(cfg, backbone, heads.NUM_CLASSES) if has_class_maps else None,
            "agreement": Agreement.from_config(cfg),
            "postprocessor": Postprocessor(
                heads.SCORE_THRESH_TEST, heads.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE
            ),
            "training_views": arrange(cfg.INPUT.VIEWS, training_scales(cfg)),
            "total_steps": cfg.SOLVER.MAX_ITER,
        }

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    @property
    def images_per_test_pass(self) -> int:
        return self.backbone.images_per_pass(self.read_record.views)

    def test_record(self, image: TaggedImage) -> Record:
        return as_record(self.read_record({"photo": image}))

    def forward(self, records: Sequence[Record]) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """The losses in training, and otherwise each photo's `instances`. See data/records.py."""
        if not self.training:
            return [{"instances": found} for found in self.inference(list(map(self.read_record, records)))]
        if not all("photo" in record for record in records):
            raise InputError("Training needs each photo's tags and seeds: load them with `build_mapper`.")
        storage = _event_storage()
        share_done = storage.iter / self.total_steps if storage else 0.0
        return self.losses([self.read_record(record, share_done) for record in records])

    def losses(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        frozen = iter(self._freeze([view for sample in samples for view in sample.views]))
        samples = [replace(sample, views=[next(frozen) for _ in sample.views]) for sample in samples]
        weights = self.roi_heads.weights
        attend = bool(weights.iw or weights.lw)
        views = [view for sample in samples for view in sample.views]
        blocks = block_outputs(self.backbone, views, last_only=not (attend or self.learns_proposals))
        samples, proposal_losses = self._propose(samples, blocks)

        batch = collate(samples, self.device)
        regions = self.pooler(blocks, self.backbone.strides, batch, attend)
        noise = _noise_of(samples, self.device)
        # Inside an outer context, the head's weights are cast to bfloat16 once, not at every call.
        with autocast(self.device, torch.float32):
            losses, mined = self.roi_heads.losses(regions, batch, self._embed, noise, samples[0].share_done)
        self._last_mined = samples[0].image, mined
        if regions.attention is not None:
            _log_spread(regions.attention, batch)
        return losses | proposal_losses

    @torch.no_grad()
    def inference(self, samples: Sequence[Sample]) -> list[Instances]:
        # One view at a time, to bound memory.
        by_view = [self._freeze(views) for views in zip(*(sample.views for sample in samples), strict=True)]
        samples = [replace(sample, views=[views[b] for views in by_view]) for b, sample in enumerate(samples)]
        predictions = []
        for v, views in enumerate(by_view):
            blocks = block_outputs(self.backbone, views, last_only=not (v == 0 and self.learns_proposals))
            if v == 0:
                samples, _ = self._propose(samples, blocks)
                batch = collate(samples, self.device)
            one_view = batch.only_view(v)
            regions = self.pooler(blocks, self.backbone.strides, one_view, attend=False)
            predictions.append(self.roi_heads(regions, one_view, self._embed)._replace(features=None))
        # What is left is many small steps for each image, which a GPU would only wait for.
        boxes, scores = (part.cpu() for part in self.roi_heads.scored_boxes(predictions, batch))
        return list(map(self._finish, samples, boxes, scores, strict=True))

    def explain(self, image: TaggedImage, label: int) -> dict[str, np.ndarray]:
        """The class map, and the attention that is distilled."""
        views = self._freeze(render_views(image, self.training_views, self.backbone.size_multiple))
        return explain(self.backbone.eval(), self.class_maps, views, label)

    def last_picks(self) -> list[tuple[TaggedImage, Detections]]:
        if self._last_mined is None:
            return []
        image, branches = self._last_mined
        return [(image, mined.first_image(image.tags)) for mined in branches]

    def _freeze(self, views: Sequence[ViewInput]) -> list[ViewInput]:
        """The views, with frozen maps in place of any pixels."""
        maps = self.backbone.frozen_maps([view.data for view in views])
        return [view._replace(data=data) for view, data in zip(views, maps, strict=True)]

    def _propose(
        self, samples: Sequence[Sample], blocks: Sequence[Tensor]
    ) -> tuple[Sequence[Sample], dict[str, Tensor]]:
        """The samples with proposals, generated for those that bring none, and the generator's losses."""
        all_given = all(sample.proposals is not None for sample in samples)
        if all_given and not (self.training and self.learns_proposals):
            return samples, {}
        generated, losses = self.proposal_generator(samples, blocks)
        completed = []
        for sample, proposals in zip(samples, generated, strict=True):
            if sample.proposals is not None:
                proposals = sample.proposals
            elif self.training:
                rng = np.random.default_rng(sample.noise_seed).spawn(1)[0]  # apart from the heads' noise
                proposals = self.draw_proposals(sample.image, proposals, sample.seeds, rng)
            completed.append(replace(sample, proposals=proposals))
        return completed, losses

    def _finish(self, sample: Sample, boxes: Tensor, scores: Tensor) -> Instances:
        """From one photo's padded boxes (N, 1 or C, 4) and scores (N, C) to its detections."""
        rows = len(sample.regions.boxes)
        boxes, scores, tags = boxes[:rows], scores[:rows], sample.only_classes
        if self.class_maps and self.agreement.strength:
            view = sample.views[0]
            likely = self.agreement.likely_classes(scores) if tags is None else tags
            objects = self.class_maps.objects(
                patches_of(self.backbone, view), likely, sample.image, view.flipped
            )
            boxes, scores = self.agreement(boxes, scores, likely, objects)
        (found,) = self.postprocessor(boxes[None], scores[None], [tags])
        return as_instances(found, sample.image)

    def _embed(self, pooled: Tensor, dropout: bool = True) -> Tensor:
        head = self.backbone.box_head.train(self.training and dropout)
        with autocast(self.device, self.backbone.dtype):
            features = head(pooled.flatten(0, -4))
        return features.unflatten(0, pooled.shape[:-3]).to(self.roi_heads.classify.weight.dtype)


def _event_storage() -> EventStorage | None:
    try:
        return get_event_storage()
    except AssertionError:  # Detectron2 0.6 has no other way to ask
        return None


def _log_spread(attention: Tensor, batch: Batch) -> None:
    storage = _event_storage()
    if storage and (storage.iter == 0 or (storage.iter + 1) % SPREAD_PERIOD == 0):
        storage.put_scalar("attention_spread", distillation.attention_spread(attention, batch.is_proposal))


def _noise_of(samples: Sequence[Sample], device: torch.device) -> Noise:
    """Noise from each sample's own seed. Padding its first axis leaves the earlier rows as they are."""
    calls = count()

    def noise(*shape: int) -> Tensor:
        call = next(calls)
        generators = (np.random.default_rng([sample.noise_seed, call]) for sample in samples)
        rows = [generator.random(shape, np.float32) for generator in generators]
        return send(torch.from_numpy(np.stack(rows)), device)

    return noise
