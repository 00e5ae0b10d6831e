"""A linear classifier of patches, smoothed over similar patches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from casd.modeling.backbones.vit import Patches

SMOOTHING_TEMPERATURE = 0.1


def smoother(tokens: Tensor) -> Tensor:
    """(P, P): each row averages over the patches that resemble that one."""
    directions = F.normalize(tokens - tokens.mean(0), dim=1)
    return (directions @ directions.T / SMOOTHING_TEMPERATURE).softmax(1)


def to_unit_peak(maps: Tensor) -> Tensor:
    return maps / maps.amax(0).clamp(min=1e-12)


class ClassMaps(nn.Module):
    """It reads the last block's keys, which carry less of the whole scene than the tokens do."""

    weight: Tensor
    bias: Tensor

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(channels, num_classes + 1))
        self.register_buffer("bias", torch.zeros(num_classes + 1))

    def posterior(self, patches: Patches, tags: tuple[int, ...]) -> Tensor:
        """(P, T): the probability of each tag, against the other tags and the background."""
        columns = [*tags, -1]
        return (patches.keys @ self.weight[:, columns] + self.bias[columns]).softmax(1)[:, :-1]

    def forward(self, patches: Patches, tags: tuple[int, ...]) -> Tensor:
        return smoother(patches.tokens) @ self.posterior(patches, tags)
