"""CASD: each attention map learns from the element-wise maximum of its siblings.

Attention is (B, V, N, Q, S, S), for Q blocks, and faces the way the photo does.
Each distance is (B, V, N); a branch's loss is its mean over the proposals that the branch selected.
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from casd.modeling.pooling import area_pool


def channel_means(block: Tensor) -> Tensor:
    return block.mean(1, keepdim=True, dtype=torch.promote_types(block.dtype, torch.float32))


def proposal_attention(blocks: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, size: int) -> Tensor:
    """sigmoid(pooled channel mean), (G, N, Q, S, S), for blocks (G, D, h, w) and boxes (G, N, 4).

    The mean commutes with area pooling, so taking it first leaves one channel to pool.
    """
    pooled = []
    for stride, group in groupby(zip(strides, blocks, strict=True), key=lambda pair: pair[0]):
        means = torch.cat([channel_means(block) for _, block in group], 1)
        pooled.append(area_pool(means, boxes / stride, size))
    return torch.cat(pooled, -1).movedim(-1, 2).sigmoid()


def unflip(attention: Tensor, flipped: Tensor) -> Tensor:
    return torch.where(flipped[..., None, None, None, None], attention.flip(-1), attention)


def _distance_to_maximum(attention: Tensor, siblings: int) -> Tensor:
    # vector_norm's gradient is 0 where the distance is 0.
    gap = attention.detach().amax(siblings, keepdim=True) - attention
    return torch.linalg.vector_norm(gap.flatten(-2), dim=-1).sum(-1)


def input_wise_distance(attention: Tensor, per_layer: bool = False) -> Tensor:
    """From the maximum over views: of the last block, or of each block in turn."""
    return _distance_to_maximum(attention if per_layer else attention[:, :, :, -1:], siblings=1)


def layer_wise_distance(attention: Tensor) -> Tensor:
    """From the maximum over blocks, summed over the blocks."""
    return _distance_to_maximum(attention, siblings=3)


def attention_spread(attention: Tensor, is_proposal: Tensor) -> Tensor:
    """The mean standard deviation within a map. Constant maps minimise both losses and teach nothing."""
    maps = attention.detach().flatten(-2)
    deviation = (maps - maps.mean(-1, keepdim=True)).square().mean(-1).sqrt().mean((1, 3))
    return (deviation * is_proposal).sum() / is_proposal.sum()
