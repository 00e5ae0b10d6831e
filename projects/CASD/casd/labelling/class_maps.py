"""The labeller that needs no other model: class maps on the detector's frozen transformer."""

from collections.abc import Sequence
from functools import cached_property

from detectron2.config import CfgNode
from detectron2.utils import comm

from casd.data.dataset import TaggedImage
from casd.data.seeds import Drawn, Seeds
from casd.data.views import main_view
from casd.features import FeatureStore
from casd.labelling.base import LABELLER_REGISTRY, Labeller
from casd.labelling.fitting import fit_class_maps
from casd.modeling.backbones import Patches, patches_of
from casd.modeling.class_maps import ClassMaps, build_class_maps
from casd.parallel import gpu_turn


@LABELLER_REGISTRY.register()
class ClassMapLabeller(Labeller):
    """It learns from the tags alone. Its state is that of a `ClassMaps`."""

    def __init__(self, cfg: CfgNode, classes: Sequence[str], features: FeatureStore) -> None:
        super().__init__(cfg, classes, features)
        self.view = main_view(cfg)

    def fit(self, images: Sequence[TaggedImage], drawn: Drawn) -> None:
        if comm.is_main_process():
            maps, solver = self._blank_maps(), self.cfg.SOLVER
            fit_class_maps(maps, images, self.patches, solver.MAX_ITER * solver.IMS_PER_BATCH, self.cfg.SEED)
            self.state = dict(maps.cpu().state_dict())

    def __call__(self, image: TaggedImage) -> Seeds:
        with gpu_turn(self.features.backbone.device):
            return self.maps.objects(self.patches(image), image.tags, image)

    def patches(self, image: TaggedImage) -> Patches:
        ((view,),) = self.features.compute([image], [self.view])
        return patches_of(self.features.backbone, view)

    @cached_property
    def maps(self) -> ClassMaps:
        maps = self._blank_maps()
        maps.load_state_dict(self.state)
        return maps

    def _blank_maps(self) -> ClassMaps:
        backbone = self.features.backbone
        return build_class_maps(self.cfg, backbone, len(self.classes)).to(backbone.device)
