"""A linear classifier of patches, smoothed over similar patches."""

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from casd.data.dataset import TaggedImage
from casd.data.seeds import Seeds
from casd.data.views import place_boxes
from casd.modeling.backbones import SplitBackbone
from casd.modeling.backbones.vit import Patches, transformer_of
from casd.modeling.class_maps.objects import find_objects


def to_unit_peak(maps: Tensor) -> Tensor:
    return maps / maps.amax(0).clamp(min=1e-12)


class ClassMaps(nn.Module):
    """It reads the last block's keys, which carry less of the whole scene than the tokens do."""

    weight: Tensor
    bias: Tensor

    def __init__(self, channels: int, num_classes: int, settings: CfgNode) -> None:
        """`settings` is LABELLER.CLASS_MAPS."""
        super().__init__()
        self.settings = settings
        self.register_buffer("weight", torch.zeros(channels, num_classes + 1))
        self.register_buffer("bias", torch.zeros(num_classes + 1))

    def posterior(self, patches: Patches, tags: tuple[int, ...]) -> Tensor:
        """(P, T): the probability of each tag, against the other tags and the background."""
        columns = [*tags, -1]
        return (patches.keys @ self.weight[:, columns] + self.bias[columns]).softmax(1)[:, :-1]

    def forward(self, patches: Patches, tags: tuple[int, ...]) -> Tensor:
        return self.smoother(patches.tokens) @ self.posterior(patches, tags)

    def smoother(self, tokens: Tensor) -> Tensor:
        """(P, P): each row averages over the patches that resemble that one."""
        directions = F.normalize(tokens - tokens.mean(0), dim=1)
        return (directions @ directions.T / self.settings.SMOOTHING_TEMPERATURE).softmax(1)

    @torch.no_grad()
    def objects(
        self, patches: Patches, tags: tuple[int, ...], image: TaggedImage, flipped: bool = False
    ) -> Seeds:
        """The objects that the maps show for these tags, in the photo's pixels."""
        if not tags:
            return Seeds()
        fractions, columns, weights = find_objects(self(patches, tags), patches, self.settings)
        boxes = place_boxes(fractions, (1, 1), (image.width, image.height), flipped)
        return Seeds(boxes, np.array(tags)[columns], weights)


def build_class_maps(cfg: CfgNode, backbone: SplitBackbone, num_classes: int) -> ClassMaps:
    return ClassMaps(transformer_of(backbone).width, num_classes, cfg.LABELLER.CLASS_MAPS)
