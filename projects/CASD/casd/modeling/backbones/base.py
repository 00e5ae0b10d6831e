"""A backbone is a frozen prefix, trainable blocks, and the head that reads a pooled box."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import timm
import torch
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from casd.data.sample import send
from casd.errors import InputError

Weights = dict[str, Tensor]


class SplitBackbone(Backbone):
    """
    Args:
        prefix: normalised images to a map. It never trains, so its output can be cached.
        prefix_shape: that map's channels and stride.
        blocks: applied in turn. Attention is taken from their outputs, which must not be negative.
        strides: of each block's output.
        box_head: pooled features (R, size, size, channels) to (R, box_features).
        size_multiple: what an image's sides must divide by.
    """

    def __init__(
        self,
        *,
        prefix: nn.Module,
        prefix_shape: tuple[int, int],
        blocks: Sequence[nn.Module],
        strides: Sequence[int],
        box_head: nn.Module,
        box_features: int,
        size_multiple: int = 1,
    ) -> None:
        super().__init__()
        self.prefix = prefix.requires_grad_(False).eval()
        self.prefix_channels, self.prefix_stride = prefix_shape
        self.blocks = nn.ModuleList(blocks)
        self.strides = list(strides)
        self.box_head = box_head
        self.box_features = box_features
        self.size_multiple = size_multiple
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1), False)
        self.register_buffer("std", 255 * torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1), False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.prefix.eval()
        return self

    @property
    def dtype(self) -> torch.dtype:
        return next(self.prefix.parameters()).dtype

    def fingerprint(self) -> str:
        """Changes with anything that changes the prefix's output."""
        digest = hashlib.sha256(f"{self.prefix}{self.dtype}{self.mean.device.type}".encode())
        for tensor in self.prefix.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:16]

    @torch.no_grad()
    def frozen_features(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The prefix's output (D, h, w) for each uint8 image. Features pass through."""
        outputs = [send(tensor, self.mean.device) for tensor in inputs]
        for group in same_shapes(outputs):
            if outputs[group[0]].dtype == torch.uint8:
                images = (stack_maps([outputs[i] for i in group]) - self.mean) / self.std
                for index, features in zip(group, self.prefix(images.to(self.dtype)), strict=True):
                    outputs[index] = features
        return outputs

    def descriptors(self, features: Tensor) -> list[Tensor]:
        """Sets of the prefix's channels. Patches are grouped into proposals by each set in turn."""
        return [features]

    def forward(self, features: Tensor) -> list[Tensor]:
        """Each block's output, from the prefix's."""
        outputs = []
        for block in self.blocks:
            features = block(features)
            outputs.append(features)
        return outputs


def same_shapes(tensors: Sequence[Tensor]) -> list[list[int]]:
    """Indices in groups that can be stacked. Padding would make a result depend on the rest of its batch."""
    groups = defaultdict(list)
    for index, tensor in enumerate(tensors):
        groups[tensor.shape, tensor.dtype].append(index)
    return list(groups.values())


def stack_maps(maps: Sequence[Tensor]) -> Tensor:
    """(D, h, w) maps as one channels-last batch."""
    return torch.stack([one.permute(1, 2, 0) for one in maps]).permute(0, 3, 1, 2)


def dense_head(layers: Sequence[nn.Linear], dropout: float) -> nn.Sequential:
    steps = (step for layer in layers for step in (layer, nn.ReLU(inplace=True), nn.Dropout(dropout)))
    return nn.Sequential(nn.Flatten(), *steps)


def create_timm_model(cfg: CfgNode, rename: Callable[[Weights], Weights] = dict, **kwargs: Any) -> Any:
    """The timm model that `cfg.MODEL.BACKBONE` names, with its pretrained weights."""
    spec = cfg.MODEL.BACKBONE
    if not timm.is_model(spec.ARCHITECTURE):
        raise InputError(f"MODEL.BACKBONE.ARCHITECTURE: timm has no model {spec.ARCHITECTURE!r}.")
    model = timm.create_model(spec.ARCHITECTURE, **kwargs, **spec.ARGS)
    if spec.PRETRAINED:
        try:
            model.load_state_dict(rename(_read_weights(spec.PRETRAINED)))
        except RuntimeError as error:
            cause = str(error).splitlines()[-1].strip()[:300]
            raise InputError(
                f"{spec.PRETRAINED} does not hold {spec.ARCHITECTURE}'s weights: {cause}"
            ) from None
    return model


def _read_weights(source: str) -> Weights:
    try:
        is_file = Path(source).suffix == ".safetensors"
        return load_file(source if is_file else hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub, its HTTP client and safetensors share no base class
        raise InputError(
            f"Cannot get the pretrained weights {source} ({str(error).strip().splitlines()[0]}). Check the "
            "connection to huggingface.co, or copy its model.safetensors from another machine and set "
            "MODEL.BACKBONE.PRETRAINED to that file."
        ) from None
