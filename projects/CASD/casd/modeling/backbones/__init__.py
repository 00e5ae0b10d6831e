"""Backbones, registered in Detectron2's `BACKBONE_REGISTRY`."""

from casd.modeling.backbones.base import SplitBackbone, build_split_backbone, create_timm_model, dense_head
from casd.modeling.backbones.resnet import ResNetBackbone
from casd.modeling.backbones.vgg import VGGBackbone
from casd.modeling.backbones.vit import Patches, ViTBackbone, patches_of

__all__ = [
    "Patches",
    "ResNetBackbone",
    "SplitBackbone",
    "VGGBackbone",
    "ViTBackbone",
    "build_split_backbone",
    "create_timm_model",
    "dense_head",
    "patches_of",
]
