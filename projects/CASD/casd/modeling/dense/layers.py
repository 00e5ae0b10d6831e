"""Small parts that the neck and both heads share."""

import torch
from torch import Tensor, nn


class Output(nn.Linear):
    """A last layer. It starts near `bias`, and runs in float32 as logits and boxes must."""

    is_output = True  # see engine/muon.py

    def __init__(self, inputs: int, outputs: int, bias: float = 0.0) -> None:
        super().__init__(inputs, outputs)
        nn.init.normal_(self.weight, std=0.005)
        nn.init.constant_(self.bias, bias)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


def cell_centres(height: int, width: int, device: torch.device) -> Tensor:
    """(height * width, 2) x, y, row by row."""
    y, x = torch.meshgrid(*(torch.arange(size, device=device) for size in (height, width)), indexing="ij")
    return torch.stack([x, y], -1).flatten(0, 1) + 0.5
