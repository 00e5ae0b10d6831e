"""The two fixed proposal generators."""

from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from casd.data.dataset import TaggedImage
from casd.data.sample import ViewInput, render_views
from casd.data.views import View, main_view, photo_of
from casd.modeling.backbones import SplitBackbone
from casd.modeling.generator import FixedGenerator, register_generator
from casd.proposals.grouping import grouped_proposals
from casd.proposals.selective_search import selective_search


@register_generator("grouping")
class Grouping(FixedGenerator):
    view: View

    def __init__(self, cfg: CfgNode, backbone: SplitBackbone) -> None:
        super().__init__(cfg, backbone)
        self.view = main_view(cfg)
        # Not the backbone itself, whose weights would then be saved twice.
        self.size_multiple = backbone.size_multiple
        self.host_maps, self.descriptors = backbone.host_maps, backbone.descriptors

    def search(self, image: TaggedImage, at_hand: Sequence[ViewInput]) -> np.ndarray:
        ready = [view for view in at_hand if view.view == self.view]
        view = (ready or render_views(image, [self.view], self.size_multiple))[0]
        (maps,) = self.host_maps([view.data])
        return grouped_proposals(self.descriptors(maps["features"]))


@register_generator("selective_search")
class SelectiveSearch(FixedGenerator):
    def search(self, image: TaggedImage, at_hand: Sequence[ViewInput]) -> np.ndarray:
        return selective_search(np.asarray(photo_of(image)))
