"""The detector: a backbone, region pooling and the heads, over precomputed proposals."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY, build_backbone
from torch import Tensor, nn

from casd.data.dataset import Detections, TaggedImage
from casd.data.sample import Batch, Hints, Sample, ViewInput, collate, send
from casd.data.views import place_boxes
from casd.errors import InputError
from casd.modeling import distillation
from casd.modeling.backbones import SplitBackbone, ViTBackbone
from casd.modeling.backbones.vit import Patches
from casd.modeling.class_maps import ClassMaps, agree, find_seeds, likely_classes
from casd.modeling.postprocessing import Postprocessor
from casd.modeling.precision import autocast, compute_dtype
from casd.modeling.regions import RegionPooler
from casd.modeling.roi_heads import CASDROIHeads, Mined, Noise


@META_ARCH_REGISTRY.register()
class WeaklySupervisedDetector(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        backbone: SplitBackbone,
        pooler: RegionPooler,
        roi_heads: CASDROIHeads,
        postprocessor: Postprocessor,
        agreement: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.backbone.prefix.to(dtype)
        self.pooler = pooler
        self.roi_heads = roi_heads
        self.postprocessor = postprocessor
        self.agreement = agreement
        self.class_maps = None
        if any(miner.hints == "class_maps" for miner in roi_heads.miners):
            if not isinstance(backbone, ViTBackbone):
                raise InputError(
                    "Class maps need MODEL.BACKBONE.NAME ViTBackbone. Choose another first miner."
                )
            self.class_maps = ClassMaps(backbone.prefix.widths[1], roi_heads.num_classes)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        backbone = build_backbone(cfg)
        heads, box = cfg.MODEL.ROI_HEADS, cfg.MODEL.ROI_BOX_HEAD
        return {
            "backbone": backbone,
            "pooler": RegionPooler(
                box.POOLER_TYPE,
                box.POOLER_RESOLUTION,
                box.POOLER_SCALE,
                box.OBJECTNESS_GAIN,
                cfg.MODEL.MIL.CONTRAST_RATIO,
            ),
            "roi_heads": ROI_HEADS_REGISTRY.get(heads.NAME)(cfg, backbone.box_features),
            "postprocessor": Postprocessor(
                heads.SCORE_THRESH_TEST, heads.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE
            ),
            "agreement": cfg.TEST.CLASS_MAP_AGREEMENT,
            "dtype": compute_dtype(cfg.MODEL.PRECISION, torch.device(cfg.MODEL.DEVICE)),
        }

    @property
    def device(self) -> torch.device:
        return self.roi_heads.classify.weight.device

    def forward(self, samples: Sequence[Sample]) -> tuple[dict[str, Tensor], list[Mined]]:
        """One training pass: the losses (and `attention_spread`, which is none), and each branch's seeds."""
        batch = collate(samples, self.device)
        features = self._features([view for sample in samples for view in sample.views])
        weights = self.roi_heads.weights
        regions = self.pooler(self.backbone, features, batch, attend=bool(weights.iw or weights.lw))
        noise = _noise_of(samples, self.device)
        # Inside an outer context, the head's weights are cast to bfloat16 once, not at every call.
        with autocast(self.device, torch.float32):
            scalars, mined = self.roi_heads.losses(regions, batch, self._embed, noise, samples[0].progress)
        if regions.attention is not None:
            scalars["attention_spread"] = distillation.spread(regions.attention, batch.is_proposal)
        return scalars, mined

    @torch.no_grad()
    def detect(self, samples: Sequence[Sample], only_tagged: bool = False) -> list[Detections]:
        batch = collate(samples, self.device)
        predictions = []
        for v in range(len(samples[0].views)):  # one at a time, to bound memory
            view = _one_view(batch, v)
            features = self._features([sample.views[v] for sample in samples])
            regions = self.pooler(self.backbone, features, view, attend=False)
            predictions.append(self.roi_heads(regions, view, self._embed)._replace(features=None))
        # What is left is many small steps for each image, which a GPU would only wait for.
        all_boxes, all_scores = (part.cpu() for part in self.roi_heads.scored_boxes(predictions, batch))
        detections = []
        for sample, boxes, scores in zip(samples, all_boxes, all_scores, strict=True):
            rows, tags = len(sample.proposals.boxes), sample.image.tags if only_tagged else None
            boxes, scores = boxes[:rows], scores[:rows]
            if self.class_maps and self.agreement:
                likely = likely_classes(scores) if tags is None else tags
                objects, weights = map(
                    torch.from_numpy, self.map_objects(sample.image, sample.views[0], likely)
                )
                boxes, scores = agree(boxes, scores, likely, objects, weights, self.agreement)
            detections.append(self.postprocessor(boxes, scores, tags))
        return detections

    def patches(self, view: ViewInput) -> Patches:
        assert isinstance(self.backbone, ViTBackbone)
        return self.backbone.prefix.patches(self._features([view])[0])

    def map_objects(self, image: TaggedImage, view: ViewInput, tags: tuple[int, ...]) -> Hints:
        """The objects that the class maps show for these tags, in the photo's pixels."""
        assert self.class_maps is not None
        fractions, weights = find_seeds(self.class_maps, self.patches(view), tags)
        return Hints(place_boxes(fractions, (1, 1), (image.width, image.height), view.flipped), weights)

    def _features(self, views: Sequence[ViewInput]) -> list[Tensor]:
        features = self.backbone.frozen_features([view.data for view in views])
        return [one.flip(-1) if view.mirrored else one for one, view in zip(features, views, strict=True)]

    def _embed(self, pooled: Tensor, dropout: bool = True) -> Tensor:
        head = self.backbone.box_head.train(self.training and dropout)
        with autocast(self.device, self.backbone.dtype):
            features = head(pooled.flatten(0, -4))
        return features.unflatten(0, pooled.shape[:-3]).to(self.roi_heads.classify.weight.dtype)


def _one_view(batch: Batch, v: int) -> Batch:
    return batch._replace(view_boxes=batch.view_boxes[:, v : v + 1], flipped=batch.flipped[:, v : v + 1])


def _noise_of(samples: Sequence[Sample], device: torch.device) -> Noise:
    """Noise from each sample's seed alone. Padding its first axis leaves the earlier rows as they are."""
    calls = count()

    def noise(*shape: int) -> Tensor:
        call = next(calls)
        rows = [np.random.default_rng([sample.seed, call]).random(shape, np.float32) for sample in samples]
        return send(torch.from_numpy(np.stack(rows)), device)

    return noise
