"""The detector: a backbone, region pooling and the heads, over precomputed proposals."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY, build_backbone
from torch import Tensor, nn

from casd.data.dataset import Detections
from casd.data.sample import Batch, Sample, ViewInput, collate, send
from casd.errors import InputError
from casd.modeling import distillation
from casd.modeling.backbones import SplitBackbone, ViTBackbone
from casd.modeling.class_maps import ClassMaps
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
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.backbone.prefix.to(dtype)
        self.pooler = pooler
        self.roi_heads = roi_heads
        self.postprocessor = postprocessor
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
        all_boxes, all_scores = self.roi_heads.scored_boxes(predictions, batch)
        detections = []
        for sample, boxes, scores in zip(samples, all_boxes, all_scores, strict=True):
            rows = len(sample.proposals.boxes)
            detections.append(
                self.postprocessor(boxes[:rows], scores[:rows], sample.image.tags if only_tagged else None)
            )
        return detections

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
