"""The dense detector as a Detectron2 meta-architecture."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from casd.data.dataset import TaggedImage
from casd.data.records import Record, RecordReader, as_instances, as_record
from casd.data.sample import FrozenMaps, Sample, send
from casd.data.views import AreaView, View, main_view
from casd.errors import InputError
from casd.modeling.backbones import SplitBackbone, build_split_backbone
from casd.modeling.backbones.base import same_shapes, stack_maps
from casd.modeling.dense.backbone import ViTLayersBackbone
from casd.modeling.dense.neck import Maps, Neck
from casd.modeling.dense.proposals import CellHead, Cells, cell_losses
from casd.modeling.dense.roi_heads import RegionHead, region_losses
from casd.modeling.dense.sampling import training_proposals
from casd.modeling.dense.targets import Trust, build_targets, take_rows
from casd.modeling.detector import Detector
from casd.modeling.postprocessing import Postprocessor
from casd.modeling.precision import autocast

GIVEN_PER_PASS = 256  # proposals from a file that are pooled at once, to bound memory


@META_ARCH_REGISTRY.register()
class DenseDetector(Detector):
    images_per_thread = 4

    @configurable
    def __init__(
        self,
        *,
        backbone: SplitBackbone,
        neck: Neck,
        proposal_generator: CellHead,
        roi_heads: RegionHead,
        postprocessor: Postprocessor,
        fixed_view: View | None,
        view_patches: int,
        image_format: str,
        training_proposals: int,
        test_proposals: int,
        seed_trust: Trust,
        dropout: float,
    ) -> None:
        """Without a `fixed_view`, a photo is resized to `view_patches`, which the mapper sets."""
        super().__init__()
        self.backbone = backbone
        self.neck = neck.to(memory_format=torch.channels_last)
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads
        self.postprocessor = postprocessor
        self.fixed_view = fixed_view
        self.view_patches = view_patches
        self.image_format = image_format
        self.training_proposals = training_proposals
        self.test_proposals = test_proposals
        self.seed_trust = seed_trust
        self.dropout = dropout
        self.patch = backbone.size_multiple

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        dense, heads = cfg.MODEL.DENSE, cfg.MODEL.ROI_HEADS
        backbone = build_split_backbone(cfg, ViTLayersBackbone)
        channels = dense.CHANNELS, dense.FINE_CHANNELS
        return {
            "backbone": backbone,
            "neck": Neck(*backbone.frozen_shapes["features"], *channels),
            "proposal_generator": CellHead(*channels, heads.NUM_CLASSES),
            "roi_heads": RegionHead(*channels, cfg.MODEL.ROI_BOX_HEAD.FC_DIM, heads.NUM_CLASSES),
            "postprocessor": Postprocessor(
                heads.SCORE_THRESH_TEST, heads.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE
            ),
            "fixed_view": None if dense.VIEW_FROM_SEEDS else main_view(cfg),
            "view_patches": dense.MIN_PATCHES,
            "image_format": cfg.INPUT.FORMAT,
            "training_proposals": dense.TRAINING_PROPOSALS,
            "test_proposals": dense.TEST_PROPOSALS,
            "seed_trust": Trust(complete=dense.UNSEEDED_WEIGHT, max_focus=dense.MAX_FOCUS),
            "dropout": cfg.MODEL.BACKBONE.DROPOUT,
        }

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.view_patches])

    def set_extra_state(self, state: Tensor) -> None:
        self.view_patches = int(state)

    @property
    def view(self) -> View:
        return self.fixed_view or AreaView.of(self.view_patches * self.patch**2)

    @property
    def read_record(self) -> RecordReader:
        return RecordReader([self.view], self.patch, self.image_format)

    @property
    def images_per_test_pass(self) -> int:
        return self.backbone.images_per_pass([self.view])

    def test_record(self, image: TaggedImage) -> Record:
        return as_record(self.read_record({"photo": image}))

    def forward(self, records: Sequence[Record]) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """The losses in training, and otherwise each photo's `instances`. See data/records.py."""
        if self.training and not all("photo" in record for record in records):
            raise InputError("Training needs each photo's tags and seeds: load them with `build_mapper`.")
        samples = self._frozen(list(map(self.read_record, records)))
        with autocast(self.device, self.backbone.dtype, cached=False):
            if self.training:
                return self.losses(samples)
            return [{"instances": found} for found in self.inference(samples)]

    def losses(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        # Passes run on several threads at once, so none may draw from PyTorch's shared generator.
        rng = np.random.default_rng([sample.noise_seed for sample in samples])
        views = [sample.views[0] for sample in samples]
        tokens = [self._drop_channels(_channels_last(view.frozen()[None]), rng) for view in views]
        maps = self.neck(tokens, [_channels_last(view.frozen("pixels")[None]) for view in views])
        cells = self.proposal_generator(maps)
        targets = build_targets(samples, self.patch, cells.logits.shape[2], self.seed_trust, self.device)
        given = [self._given(sample) for sample in samples]
        proposals = training_proposals(cells, targets, given, self.training_proposals, rng)
        cell_class, cell_box = cell_losses(cells, targets)
        logits, moved = self.roi_heads(maps, proposals)
        region_class, region_box = region_losses(proposals, logits, moved, targets)
        return {
            "loss_cell_class": cell_class,
            "loss_cell_box": 2 * cell_box,
            "loss_region_class": region_class,
            "loss_region_box": 2 * region_box,
        }

    @torch.no_grad()
    def inference(self, samples: Sequence[Sample]) -> list[Instances]:
        """Photos of one shape go through together, unless they bring proposals, whose number varies."""
        groups = same_shapes([sample.views[0].frozen() for sample in samples])
        if any(sample.proposals is not None for sample in samples):
            groups = [[row] for row in range(len(samples))]
        found: dict[int, Instances] = {}
        for group in groups:
            found.update(zip(group, self._find([samples[row] for row in group]), strict=True))
        return [found[row] for row in range(len(samples))]

    def scored_boxes(self, frozen: FrozenMaps, given: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """A batch's boxes (B, R, 4), as fractions of the sides, and their scores (B, R, K). Tensors only.

        `given` (R, 4) are the proposals of a batch's only photo.
        """
        maps, cells = self._first_stage(frozen)
        if given is None:
            rows = cells.best(self.test_proposals)
            return self._second_stage(maps, take_rows(cells.boxes, rows), take_rows(cells.logits, rows))
        parts = [
            self._second_stage(maps, part, take_rows(cells.logits, cells.under(part)))
            for part in given[None].split(GIVEN_PER_PASS, 1)
        ]
        return torch.cat([boxes for boxes, _ in parts], 1), torch.cat([scores for _, scores in parts], 1)

    @torch.no_grad()
    def explain(self, image: TaggedImage, label: int) -> dict[str, np.ndarray]:
        samples = self._frozen([self.read_record({"photo": image})])
        with autocast(self.device, self.backbone.dtype):
            _, cells = self._first_stage(_maps_of(samples))
        return {"Class score": cells.logits[0, :, label].sigmoid().view(cells.grid).cpu().numpy()}

    def _frozen(self, samples: Sequence[Sample]) -> list[Sample]:
        maps = self.backbone.frozen_maps([sample.views[0].data for sample in samples])
        return [replace(s, views=[s.views[0]._replace(data=m)]) for s, m in zip(samples, maps, strict=True)]

    def _drop_channels(self, tokens: Tensor, rng: np.random.Generator) -> Tensor:
        is_kept = torch.from_numpy(rng.random(tokens.shape[3]) >= self.dropout)
        return tokens * send((is_kept / (1 - self.dropout)).to(tokens.dtype), self.device)

    def _given(self, sample: Sample) -> Tensor | None:
        if sample.proposals is None:
            return None
        return send(torch.from_numpy(sample.place(sample.proposals.boxes)[0] / self.patch), self.device)

    def _first_stage(self, frozen: FrozenMaps) -> tuple[Maps, Cells]:
        maps = self.neck([_channels_last(frozen["features"])], [_channels_last(frozen["pixels"])])
        return maps, self.proposal_generator(maps)

    def _second_stage(self, maps: Maps, proposals: Tensor, cell_logits: Tensor) -> tuple[Tensor, Tensor]:
        """The head looks again at the boxes that it moved. A score is the three looks' geometric mean."""
        first_logits, moved = self.roi_heads(maps, proposals)
        second_logits, boxes = self.roi_heads(maps, moved)
        scores = (cell_logits.sigmoid() * first_logits.sigmoid() * second_logits.sigmoid()) ** (1 / 3)
        _, height, width, _ = maps.coarse.shape
        x, y = boxes.unflatten(2, (2, 2)).unbind(3)
        return torch.stack([x / width, y / height], 3).flatten(2).clamp(0, 1), scores

    def _find(self, samples: Sequence[Sample]) -> list[Instances]:
        images = [sample.image for sample in samples]
        extents = send(torch.tensor([[[image.width, image.height] * 2] for image in images]), self.device)
        fractions, scores = self.scored_boxes(_maps_of(samples), self._given(samples[0]))
        tags = [sample.only_classes for sample in samples]
        found = self.postprocessor((fractions * extents)[:, :, None], scores, tags)
        return list(map(as_instances, found, images, strict=True))


def _maps_of(samples: Sequence[Sample]) -> FrozenMaps:
    views = [sample.views[0] for sample in samples]
    return {name: stack_maps([view.frozen(name) for view in views]) for name in ("features", "pixels")}


def _channels_last(batch: Tensor) -> Tensor:
    return batch.permute(0, 2, 3, 1)
