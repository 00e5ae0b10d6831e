"""A frozen vision transformer with light convolutions above it."""

import re
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor, nn

from casd.errors import InputError
from casd.modeling.backbones.base import SplitBackbone, Weights, create_timm_model, dense_head


class Patches(NamedTuple):
    """What the last block knows about each of an image's P patches, in float32."""

    grid: tuple[int, int]
    tokens: Tensor  # (P, D)
    keys: Tensor  # (P, D)
    saliency: Tensor  # (P, 1): the class token's attention, as a geometric mean over the heads
    instance_queries: Tensor  # (P, d) of the head that attends within one object
    instance_keys: Tensor  # (P, d)

    def instance_attention(self) -> Tensor:
        """(P, P) log-attention."""
        scale = self.instance_keys.shape[1] ** -0.5
        return (scale * self.instance_queries @ self.instance_keys.T).log_softmax(1)


class LastBlock(nn.Module):
    """A map of the final tokens, then the last block's keys, one head's queries, and the saliency."""

    def __init__(self, vit: Any, instance_head: int) -> None:
        super().__init__()
        self.vit = vit
        self.head_width = vit.blocks[-1].attn.head_dim
        self.instance_head = instance_head
        self.widths = [vit.embed_dim, vit.embed_dim, self.head_width, 1]

    def extra_repr(self) -> str:
        return f"instance_head={self.instance_head}"  # reaches the cache's fingerprint

    def forward(self, images: Tensor) -> Tensor:
        vit, last, first_patch = self.vit, self.vit.blocks[-1], self.vit.num_prefix_tokens
        for block in vit.blocks:
            # PyTorch's fused attention is nearly three times slower than two products in bf16 on a CPU.
            block.attn.fused_attn = images.is_cuda or images.dtype != torch.bfloat16
        tokens = vit.blocks[:-1](vit.norm_pre(vit._pos_embed(vit.patch_embed(images))))
        queries, keys, _ = last.attn.qkv(last.norm1(tokens)).unflatten(-1, (3, -1, self.head_width)).unbind(2)
        keys = keys[:, first_patch:]
        logits = (keys.float() * queries[:, :1]).sum(-1) * self.head_width**-0.5
        parts = (
            vit.norm(last(tokens))[:, first_patch:],
            keys.flatten(2),
            queries[:, first_patch:, self.instance_head],
            (logits.log_softmax(1).mean(2, keepdim=True).exp() * keys.shape[1]).to(keys.dtype),
        )
        grid = vit.patch_embed.dynamic_feat_size(images.shape[2:])
        return torch.cat(parts, 2).unflatten(1, grid).permute(0, 3, 1, 2)

    def patches(self, features: Tensor) -> Patches:
        """Take one image's output (channels, h, w) apart."""
        tokens, keys, queries, saliency = features.flatten(1).T.float().split(self.widths, 1)
        head_keys = keys.split(self.head_width, 1)[self.instance_head]
        return Patches((features.shape[1], features.shape[2]), tokens, keys, saliency, queries, head_keys)


class Projection(nn.Conv2d):
    """A 1 x 1 convolution of the first `in_channels`: the tokens and keys. Whole channels drop out."""

    def __init__(self, in_channels: int, channels: int, dropout: float) -> None:
        super().__init__(in_channels, channels, 1)
        self.dropout = nn.Dropout2d(dropout)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(self.dropout(features[:, : self.in_channels])).relu()


class ResidualConv(nn.Conv2d):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return (features + super().forward(features)).relu()


@BACKBONE_REGISTRY.register()
class ViTBackbone(SplitBackbone):
    prefix: LastBlock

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
        if not 0 <= spec.INSTANCE_HEAD < vit.blocks[-1].attn.num_heads:
            raise InputError(
                f"MODEL.BACKBONE.INSTANCE_HEAD: {spec.ARCHITECTURE} has no head {spec.INSTANCE_HEAD}."
            )
        prefix = LastBlock(vit, spec.INSTANCE_HEAD)
        projection = Projection(2 * vit.embed_dim, channels, spec.DROPOUT)
        super().__init__(
            prefix=prefix,
            prefix_shape=(sum(prefix.widths), patch),
            blocks=[projection, *(ResidualConv(channels) for _ in range(spec.NUM_BLOCKS - 1))],
            strides=[patch] * spec.NUM_BLOCKS,
            box_head=dense_head([nn.Linear(head.POOLER_RESOLUTION**2 * channels, head.FC_DIM)], head.DROPOUT),
            box_features=head.FC_DIM,
            size_multiple=patch,
        )

    def descriptors(self, features: Tensor) -> list[Tensor]:
        keys = features.split(self.prefix.widths)[1]  # they find more objects than the tokens do
        return [keys, keys.split(self.prefix.head_width)[self.prefix.instance_head]]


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
