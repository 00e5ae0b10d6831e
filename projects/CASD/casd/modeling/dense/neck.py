"""From frozen tokens and pixels to the two maps that the heads read."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from casd.modeling.dense.layers import cell_centres

STEM_CHANNELS = 32
HEADS = 4
PLACE_UNIT = 4.0  # cells of the pooled map


class Maps(NamedTuple):
    coarse: Tensor  # (B, H, W, channels)
    fine: Tensor  # (B, 2 H, 2 W, fine channels)


class ExtentAttention(nn.Module):
    """Self-attention that also tells a cell where the cells it attends to lie, and how far they spread."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(channels, 3 * channels)
        self.mix = nn.Linear(channels + 4 * HEADS, channels)

    def forward(self, features: Tensor) -> Tensor:
        _, channels, height, width = features.shape
        tokens = F.layer_norm(features.permute(0, 2, 3, 1).flatten(1, 2), (channels,))
        queries, keys, values = self.qkv(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attention = (queries @ keys.mT * (channels / HEADS) ** -0.5).float().softmax(-1)
        with torch.autocast(features.device.type, enabled=False):
            places = cell_centres(height, width, features.device) / PLACE_UNIT
            mean, mean_square = (attention @ torch.cat([places, places.square()], 1)).chunk(2, -1)
            spread = (mean_square - mean.square()).clamp(min=0.01).sqrt()
        found = torch.cat([attention @ values, mean - places, spread], -1).transpose(1, 2).flatten(2)
        return self.mix(found).unflatten(1, (height, width)).permute(0, 3, 1, 2)


class Neck(nn.Module):
    def __init__(self, token_channels: int, patch: int, channels: int, fine_channels: int) -> None:
        super().__init__()
        self.project = nn.Linear(token_channels, channels)
        self.near = nn.Conv2d(channels, channels, 3, padding=1)
        self.pooled = nn.Conv2d(channels, channels, 3, padding=1)
        self.attend = ExtentAttention(channels)
        self.far = nn.Conv2d(channels, channels, 3, padding=2, dilation=2)
        self.merge = nn.Conv2d(channels, channels, 3, padding=1)
        self.split_patch = nn.Linear(channels, 4 * fine_channels)
        self.stem = nn.Sequential(
            nn.Conv2d(3, STEM_CHANNELS, patch // 2, stride=patch // 2),
            nn.ReLU(),
            nn.Conv2d(STEM_CHANNELS, fine_channels, 3, padding=1),
        )
        self.sharpen = nn.Conv2d(fine_channels, fine_channels, 3, padding=1)

    def forward(self, tokens: Sequence[Tensor], pixels: Sequence[Tensor]) -> Maps:
        """Batches, which may differ in size, of frozen tokens (b, H, W, D) and of pixels (b, h, w, 3)."""
        near = _join([self.project(batch) for batch in tokens]).relu()
        near = near + self.near(near).relu()
        far = F.avg_pool2d(near, 3, stride=2, padding=1)
        far = far + self.pooled(far).relu()
        far = self.far(far + self.attend(far))
        coarse = near + F.interpolate(far, scale_factor=2.0)[..., : near.shape[2], : near.shape[3]]
        coarse = (coarse + self.merge(coarse.relu())).relu().permute(0, 2, 3, 1)

        quarters = self.split_patch(coarse).unflatten(3, (2, 2, -1)).transpose(2, 3)
        fine = quarters.flatten(1, 2).flatten(2, 3).permute(0, 3, 1, 2)
        fine = (fine + self.stem(_join(pixels))).relu()
        return Maps(coarse, (fine + self.sharpen(fine)).relu().permute(0, 2, 3, 1))


def _join(batches: Sequence[Tensor]) -> Tensor:
    """(b, h, w, D) batches as one that is channels-last, padded with zeros at the right and the bottom."""
    if len(batches) > 1:
        height, width = (max(one.shape[axis] for one in batches) for axis in (1, 2))
        batches = [F.pad(one, (0, 0, 0, width - one.shape[2], 0, height - one.shape[1])) for one in batches]
    return torch.cat(list(batches)).permute(0, 3, 1, 2)
