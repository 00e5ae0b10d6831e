"""A frozen vision transformer with light convolutions above it."""

import re
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor, nn

from casd.data.sample import FrozenMaps, ViewInput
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


class FrozenTransformer(nn.Module):
    """Gives three maps. "features" is the final tokens and the last block's keys, which the detector reads.

    "queries", of the head that attends within one object, and "saliency" are for the class maps.
    """

    def __init__(self, vit: Any, instance_head: int) -> None:
        super().__init__()
        self.vit = vit
        self.width = vit.embed_dim
        self.head_width = vit.blocks[-1].attn.head_dim
        self.instance_head = instance_head

    def extra_repr(self) -> str:
        return f"instance_head={self.instance_head}"  # reaches the cache's fingerprint

    def forward(self, images: Tensor) -> FrozenMaps:
        vit, last, first_patch = self.vit, self.vit.blocks[-1], self.vit.num_prefix_tokens
        tokens = vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))
        for block in vit.blocks[:-1]:
            tokens = run_block(block, tokens)
        queries, keys, _ = last.attn.qkv(last.norm1(tokens)).unflatten(-1, (3, -1, self.head_width)).unbind(2)
        keys = keys[:, first_patch:]
        logits = (keys.float() * queries[:, :1]).sum(-1) * self.head_width**-0.5
        saliency = logits.log_softmax(1).mean(2, keepdim=True).exp() * keys.shape[1]
        maps = {
            "features": torch.cat([vit.norm(run_block(last, tokens))[:, first_patch:], keys.flatten(2)], 2),
            "queries": queries[:, first_patch:, self.instance_head].contiguous(),
            "saliency": saliency.to(keys.dtype),
        }
        grid = vit.patch_embed.dynamic_feat_size(images.shape[2:])
        return {name: rows.unflatten(1, grid).permute(0, 3, 1, 2) for name, rows in maps.items()}

    def patches(self, view: ViewInput) -> Patches:
        features, queries, saliency = (view.frozen(name) for name in ("features", "queries", "saliency"))
        tokens, keys = _rows(features).chunk(2, 1)
        head_keys = keys.split(self.head_width, 1)[self.instance_head]
        grid = features.shape[1], features.shape[2]
        return Patches(grid, tokens, keys, _rows(saliency), _rows(queries), head_keys)


def run_block(block: Any, tokens: Tensor) -> Tensor:
    """A timm block. In bf16 on a CPU, fused attention is slow, and one head at a time fits the cache."""
    if tokens.is_cuda or tokens.dtype != torch.bfloat16:
        return block(tokens)
    attention = block.attn
    parts = attention.qkv(block.norm1(tokens)).unflatten(-1, (3, -1, attention.head_dim))
    queries, keys, values = parts.permute(2, 3, 0, 1, 4).contiguous()
    heads = zip(attention.q_norm(queries) * attention.scale, attention.k_norm(keys), values, strict=True)
    attended = torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], -1)
    tokens = tokens + block.ls1(attention.proj(attention.norm(attended)))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


def token_rows(view: ViewInput) -> Tensor:
    """(P, D): the tokens of `Patches`, as they are stored and with no copy."""
    return view.frozen().chunk(2)[0].flatten(1).T


def _rows(one_map: Tensor) -> Tensor:
    """(D, h, w) to float32 (P, D)."""
    return one_map.flatten(1).T.float()


class Projection(nn.Conv2d):
    """A 1 x 1 convolution of the tokens and keys. Whole channels drop out."""

    def __init__(self, in_channels: int, channels: int, dropout: float) -> None:
        super().__init__(in_channels, channels, 1)
        self.dropout = nn.Dropout2d(dropout)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(self.dropout(features)).relu()


class ResidualConv(nn.Conv2d):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return (features + super().forward(features)).relu()


@BACKBONE_REGISTRY.register()
class ViTBackbone(SplitBackbone):
    prefix: FrozenTransformer

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        spec, head = cfg.MODEL.BACKBONE, cfg.MODEL.ROI_BOX_HEAD
        vit = create_transformer(cfg)
        patch, channels = vit.patch_embed.patch_size[0], spec.BLOCK_CHANNELS
        if not 0 <= spec.INSTANCE_HEAD < vit.blocks[-1].attn.num_heads:
            raise InputError(
                f"MODEL.BACKBONE.INSTANCE_HEAD: {spec.ARCHITECTURE} has no head {spec.INSTANCE_HEAD}."
            )
        prefix = FrozenTransformer(vit, spec.INSTANCE_HEAD)
        projection = Projection(2 * vit.embed_dim, channels, spec.DROPOUT)
        super().__init__(
            prefix=prefix,
            prefix_shape=(2 * prefix.width, patch),
            other_shapes={"queries": (prefix.head_width, patch), "saliency": (1, patch)},
            blocks=[projection, *(ResidualConv(channels) for _ in range(spec.NUM_BLOCKS - 1))],
            strides=[patch] * spec.NUM_BLOCKS,
            box_head=dense_head([nn.Linear(head.POOLER_RESOLUTION**2 * channels, head.FC_DIM)], head.DROPOUT),
            box_features=head.FC_DIM,
            size_multiple=patch,
        )

    def descriptors(self, features: Tensor) -> list[Tensor]:
        keys = features.chunk(2)[1]  # they find more objects than the tokens do
        return [keys, keys.split(self.prefix.head_width)[self.prefix.instance_head]]


def create_transformer(cfg: CfgNode) -> Any:
    weight_init = "skip" if cfg.MODEL.BACKBONE.PRETRAINED else ""
    return create_timm_model(cfg, _timm_names, num_classes=0, dynamic_img_size=True, weight_init=weight_init)


def transformer_of(backbone: SplitBackbone) -> FrozenTransformer:
    if not isinstance(backbone.prefix, FrozenTransformer):
        raise InputError("Class maps need MODEL.BACKBONE.NAME ViTBackbone. Choose another LABELLER.NAME.")
    return backbone.prefix


def patches_of(backbone: SplitBackbone, view: ViewInput) -> Patches:
    """On the backbone's device. `view` holds its frozen maps."""
    return transformer_of(backbone).patches(view._replace(data=backbone.send(view.data)))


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
