"""The frozen part: several layers of a vision transformer."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from casd.data.sample import FrozenMaps
from casd.modeling.backbones.base import SplitBackbone
from casd.modeling.backbones.vit import create_transformer, run_block


class FrozenLayers(nn.Module):
    """The tokens after each of some blocks, side by side. Early ones know edges, and late ones classes.

    The pixels are passed on too, so that they are cached with the tokens.
    """

    def __init__(self, vit: Any, depths: Sequence[int]) -> None:
        super().__init__()
        self.vit = vit
        self.depths = list(depths)

    def extra_repr(self) -> str:
        return f"depths={self.depths}"  # reaches the cache's fingerprint

    def forward(self, images: Tensor) -> FrozenMaps:
        vit = self.vit
        patches = vit.patch_embed(images)
        tokens, kept = vit.norm_pre(vit._pos_embed(patches)), []
        for depth, block in enumerate(vit.blocks, 1):
            tokens = run_block(block, tokens)
            if depth == len(vit.blocks):
                kept.append(vit.norm(tokens))
            elif depth in self.depths:
                kept.append(F.layer_norm(tokens, tokens.shape[-1:]))
        rows = torch.cat(kept, 2)[:, vit.num_prefix_tokens :]
        return {"features": rows.unflatten(1, patches.shape[1:3]).permute(0, 3, 1, 2), "pixels": images}


class ViTLayersBackbone(SplitBackbone):
    """Only a frozen prefix. MODEL.DENSE.NUM_LAYERS are read, evenly spaced and ending with the last."""

    def __init__(self, cfg: CfgNode) -> None:
        vit, count = create_transformer(cfg), cfg.MODEL.DENSE.NUM_LAYERS
        depths = sorted({max(1, len(vit.blocks) * step // count) for step in range(1, count + 1)})
        patch = vit.patch_embed.patch_size[0]
        super().__init__(
            prefix=FrozenLayers(vit, depths),
            prefix_shape=(len(depths) * vit.embed_dim, patch),
            other_shapes={"pixels": (3, 1)},
            blocks=[],
            strides=[],
            box_head=nn.Identity(),
            box_features=0,
            size_multiple=patch,
        )
