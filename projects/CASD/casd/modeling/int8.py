"""Frozen linear layers in 8-bit integers, for the x86 processors that have no bfloat16."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from casd.modeling.precision import compute_dtype

LEVELS = 127  # of an input too: with more, AVX2's sums of two products overflow


def uses_int8(cfg: CfgNode) -> bool:
    device = torch.device(cfg.MODEL.DEVICE)
    is_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    is_float32 = compute_dtype(cfg.MODEL.PRECISION, device) == torch.float32
    return cfg.MODEL.FROZEN_INT8 and is_x86 and is_float32 and torch.backends.mkldnn.is_available()


class Int8Linear(nn.Linear):
    """For tokens (..., P, D). It keeps its float weights, so checkpoints are the same with and without it.

    PyTorch's dynamic quantisation has one scale for all tokens, which a transformer's few huge values spoil.
    Here each token has its own, and what a photo's tokens have in common is multiplied in float32.
    """

    def forward(self, tokens: Tensor) -> Tensor:
        packed, scales, zeros, row_sums = self._rounded
        common = tokens.mean(-2, keepdim=True)
        tokens = tokens - common
        low = tokens.amin(-1, keepdim=True)
        step = (tokens.amax(-1, keepdim=True) - low).clamp_(min=1e-8) / LEVELS
        # Through int16, as the direct cast is not vectorised.
        levels = torch.addcmul(0.5 - low / step, tokens, 1 / step).short().byte()
        product = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product.mul_(step).addcmul_(low, row_sums).add_(F.linear(common, self.weight, self.bias))

    @cached_property
    def _rounded(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        weight = self.weight.detach()
        scales = weight.abs().amax(1).clamp(min=1e-8) / LEVELS
        levels = (weight / scales[:, None]).round().to(torch.int8)
        zeros = torch.zeros(len(weight), dtype=torch.int64)
        return torch.ops.onednn.qlinear_prepack(levels, None), scales, zeros, levels.sum(1) * scales

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        vars(self).pop("_rounded", None)
        super()._load_from_state_dict(*args, **kwargs)


def round_linear_layers(model: nn.Module, spared: Collection[nn.Module] = ()) -> None:
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Linear and layer not in spared:
            rounded = Int8Linear(layer.in_features, layer.out_features, device="meta")
            rounded.weight, rounded.bias = layer.weight, layer.bias
            model.set_submodule(name, rounded)
