"""Backbones, registered in Detectron2's `BACKBONE_REGISTRY`."""

from casd.modeling.backbones.base import SplitBackbone, create_timm_model, dense_head
from casd.modeling.backbones.resnet import ResNetBackbone
from casd.modeling.backbones.vgg import VGGBackbone
from casd.modeling.backbones.vit import ViTBackbone

__all__ = ["ResNetBackbone", "SplitBackbone", "VGGBackbone", "ViTBackbone", "create_timm_model", "dense_head"]
