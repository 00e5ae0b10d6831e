"""The labeller that needs no other model: class maps on the detector's frozen transformer."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from casd.data.dataset import TaggedImage
from casd.data.sample import ViewInput
from casd.data.seeds import Drawn, Seeds
from casd.data.views import main_view
from casd.features import FeatureStore
from casd.labelling.base import LABELLER_REGISTRY, Labeller
from casd.labelling.fitting import fit_class_maps
from casd.modeling.backbones import Patches, patches_of
from casd.modeling.backbones.vit import token_rows
from casd.modeling.class_maps import ClassMaps, build_class_maps
from casd.parallel import gpu_turn


@LABELLER_REGISTRY.register()
class ClassMapLabeller(Labeller):
    """It learns from the tags alone. Its state is that of a `ClassMaps`."""

    def __init__(self, cfg: CfgNode, classes: Sequence[str], features: FeatureStore) -> None:
        super().__init__(cfg, classes, features)
        self.view = main_view(cfg)
        self.held: dict[Path, ViewInput] = {}

    def fit(self, images: Sequence[TaggedImage], drawn: Drawn) -> None:
        if comm.is_main_process():
            maps, draws = self._blank_maps(), self.cfg.SOLVER.MAX_ITER * self.cfg.SOLVER.IMS_PER_BATCH
            fit_class_maps(maps, images, self.patches, self._sample_tokens, draws, self.cfg.SEED)
            self.state = dict(maps.cpu().state_dict())

    def __call__(self, image: TaggedImage) -> Seeds:
        with gpu_turn(self.features.backbone.device):
            return self.maps.objects(self.patches(image), image.tags, image)

    def hold(self, image: TaggedImage) -> None:
        """Keep a photo's features at hand, so that fitting computes them once even with no cache."""
        self.held[image.path] = self._frozen(image)

    def patches(self, image: TaggedImage) -> Patches:
        return patches_of(self.features.backbone, self._frozen(image))

    @cached_property
    def maps(self) -> ClassMaps:
        maps = self._blank_maps()
        maps.load_state_dict(self.state)
        return maps

    def _frozen(self, image: TaggedImage) -> ViewInput:
        return self.held.get(image.path) or self.features.compute([image], [self.view])[0][0]

    def _sample_tokens(self, image: TaggedImage, count: int, rng: np.random.Generator) -> Tensor:
        tokens = token_rows(self._frozen(image))
        return tokens[rng.integers(len(tokens), size=count)]

    def _blank_maps(self) -> ClassMaps:
        backbone = self.features.backbone
        return build_class_maps(self.cfg, backbone, len(self.classes)).to(backbone.device)
