"""A frozen vision transformer with light convolutions above it."""

import re
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor, nn

from casd.modeling.backbones.base import SplitBackbone, Weights, create_timm_model, dense_head


class PatchTokens(nn.Module):
    """The last layer's patch tokens, as a map."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> Tensor:
        for block in self.vit.blocks:
            # PyTorch's fused attention is nearly three times slower than two products in bf16 on a CPU.
            block.attn.fused_attn = images.is_cuda or images.dtype != torch.bfloat16
        grid = self.vit.patch_embed.dynamic_feat_size(images.shape[2:])
        tokens = self.vit.forward_features(images)[:, self.vit.num_prefix_tokens :]
        return tokens.unflatten(1, grid).permute(0, 3, 1, 2)


class ResidualConv(nn.Conv2d):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return (features + super().forward(features)).relu()


@BACKBONE_REGISTRY.register()
class ViTBackbone(SplitBackbone):
    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        spec, head = cfg.MODEL.BACKBONE, cfg.MODEL.ROI_BOX_HEAD
        vit = create_timm_model(
            cfg,
            _timm_names,
            num_classes=0,
            dynamic_img_size=True,
            weight_init="skip" if spec.PRETRAINED else "",
        )
        patch, channels = vit.patch_embed.patch_size[0], spec.BLOCK_CHANNELS
        projection = nn.Sequential(
            nn.Dropout2d(spec.DROPOUT), nn.Conv2d(vit.embed_dim, channels, 1), nn.ReLU()
        )
        super().__init__(
            prefix=PatchTokens(vit),
            prefix_shape=(vit.embed_dim, patch),
            blocks=[projection, *(ResidualConv(channels) for _ in range(spec.NUM_BLOCKS - 1))],
            strides=[patch] * spec.NUM_BLOCKS,
            box_head=dense_head([nn.Linear(head.POOLER_RESOLUTION**2 * channels, head.FC_DIM)], head.DROPOUT),
            box_features=head.FC_DIM,
            size_multiple=patch,
        )


_RENAMES = {
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def _timm_names(weights: Weights) -> Weights:
    """DINOv2 as its authors publish it, under timm's names. Weights from timm pass through."""
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    for name in [name for name in renamed if ".query." in name]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace("query", "qkv")] = torch.cat(parts)
    return {name: tensor for name, tensor in renamed.items() if not name.startswith(("mask_token", "head."))}
