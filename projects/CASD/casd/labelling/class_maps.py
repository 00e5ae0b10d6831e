"""The labeller that needs no other model: class maps on the detector's frozen transformer."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from casd.data.dataset import TaggedImage
from casd.data.seeds import Drawn, Seeds
from casd.data.views import main_view
from casd.features import FeatureStore
from casd.labelling.base import LABELLER_REGISTRY, Labeller
from casd.labelling.fitting import Lesson, fit_class_maps
from casd.modeling.backbones import Patches, patches_of
from casd.modeling.backbones.vit import token_rows
from casd.modeling.class_maps import ClassMaps, build_class_maps
from casd.parallel import gpu_turn

IN_MEMORY = 600  # photos whose features are kept at hand, if the cache has no room for them


@LABELLER_REGISTRY.register()
class ClassMapLabeller(Labeller):
    """It learns from the tags alone. Its state is that of a `ClassMaps`."""

    def __init__(
        self, cfg: CfgNode, classes: Sequence[str], features: FeatureStore, in_memory: int = IN_MEMORY
    ) -> None:
        super().__init__(cfg, classes, features)
        self.frozen = partial(features.reader(in_memory), view=main_view(cfg))

    def fit(self, images: Sequence[TaggedImage], drawn: Drawn) -> None:
        if comm.is_main_process():
            maps, lesson = self._blank_maps(), Lesson.plan(self.cfg, images, len(self.classes))
            fit_class_maps(maps, lesson, self.patches, self._sample_tokens)
            self.state = dict(maps.cpu().state_dict())

    def __call__(self, image: TaggedImage) -> Seeds:
        with gpu_turn(self.features.backbone.device):
            return self.maps.objects(self.patches(image), image.tags, image)

    def patches(self, image: TaggedImage) -> Patches:
        return patches_of(self.features.backbone, self.frozen(image))

    @cached_property
    def maps(self) -> ClassMaps:
        maps = self._blank_maps()
        maps.load_state_dict(self.state)
        return maps

    def _sample_tokens(self, image: TaggedImage, count: int, rng: np.random.Generator) -> Tensor:
        tokens = token_rows(self.frozen(image))
        return tokens[rng.integers(len(tokens), size=count)]

    def _blank_maps(self) -> ClassMaps:
        backbone = self.features.backbone
        return build_class_maps(self.cfg, backbone, len(self.classes)).to(backbone.device)
