"""A backbone is a frozen prefix, trainable blocks, and the head that reads a pooled box."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import timm
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import Backbone, build_backbone
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from casd.data.sample import FrozenMaps, send
from casd.data.views import View
from casd.errors import InputError
from casd.modeling.int8 import round_linear_layers, uses_int8
from casd.modeling.precision import compute_dtype
from casd.parallel import gpu_turn

GPU_BATCH_PIXELS = 3e6

Weights = dict[str, Tensor]


class MissingWeights(InputError):
    """The pretrained weights are not in the backbone."""


class SplitBackbone(Backbone):
    """
    Args:
        prefix: normalised images to a map, or to a dict of maps of which "features" is the one for the
            blocks. It never trains, so its output can be cached.
        prefix_shape: the channels and stride of that map.
        other_shapes: the same for the prefix's other maps, by name.
        blocks: applied in turn. Attention is taken from their outputs, which must not be negative.
        strides: of each block's output.
        box_head: pooled features (R, size, size, channels) to (R, box_features).
        size_multiple: what an image's sides must divide by.
    """

    block_inputs: tuple[str, ...] = ("features",)  # the frozen maps that `forward` takes, in order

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
        other_shapes: dict[str, tuple[int, int]] | None = None,
    ) -> None:
        super().__init__()
        self.prefix = prefix.requires_grad_(False).eval()
        self.frozen_shapes = {"features": prefix_shape} | (other_shapes or {})
        self.missing_weights: str | None = None  # why it cannot be used until a checkpoint is loaded
        self.blocks = nn.ModuleList(blocks)
        self.strides = list(strides)
        self.box_head = box_head
        self.box_features = box_features
        self.size_multiple = size_multiple
        self.normalisation = ""  # how it differs from ImageNet's
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_DEFAULT_MEAN).view(3, 1, 1), False)
        self.register_buffer("std", 255 * torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1), False)

    def set_normalisation(self, cfg: CfgNode) -> None:
        """Take MODEL.PIXEL_MEAN and PIXEL_STD, in INPUT.FORMAT's order. Stock values mean ImageNet's."""
        stock = get_cfg().MODEL
        for key, buffer in ("PIXEL_MEAN", self.mean), ("PIXEL_STD", self.std):
            values = list(cfg.MODEL[key])
            if len(values) != 3 or (key == "PIXEL_STD" and min(values) <= 0):
                raise InputError(f"MODEL.{key} needs three values, and a deviation must be above 0.")
            if values != list(stock[key]):
                rgb = values[::-1] if cfg.INPUT.FORMAT == "BGR" else values
                buffer.copy_(torch.tensor(rgb).view(3, 1, 1))
                self.normalisation += f"{key}{rgb}"

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.prefix.eval()
        return self

    @property
    def dtype(self) -> torch.dtype:
        return next(self.prefix.parameters()).dtype

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def require_weights(self) -> None:
        if self.missing_weights:
            raise MissingWeights(self.missing_weights)

    def _load_from_state_dict(self, state_dict: Weights, prefix: str, *args: Any) -> None:
        if all(f"{prefix}prefix.{name}" in state_dict for name in self.prefix.state_dict()):
            self.missing_weights = None
        super()._load_from_state_dict(state_dict, prefix, *args)

    def fingerprint(self) -> str:
        """Changes with anything that changes the prefix's output."""
        self.require_weights()
        digest = hashlib.sha256(f"{self.prefix}{self.dtype}{self.device.type}{self.normalisation}".encode())
        for tensor in self.prefix.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:16]

    @torch.no_grad()
    def frozen_maps(self, inputs: Sequence[Tensor | FrozenMaps]) -> list[FrozenMaps]:
        """The prefix's output for each uint8 image (3, h, w). Frozen maps pass through."""
        self.require_weights()
        outputs = {i: self.send(one) for i, one in enumerate(inputs) if isinstance(one, dict)}
        pixels = [(i, one) for i, one in enumerate(inputs) if isinstance(one, Tensor)]
        for group in same_shapes([image for _, image in pixels]):
            indices, images = zip(*(pixels[k] for k in group), strict=True)
            normalised = (send(stack_maps(images), self.device) - self.mean) / self.std
            maps = self.prefix(normalised.to(self.dtype))
            named = maps if isinstance(maps, dict) else {"features": maps}
            for row, index in enumerate(indices):
                outputs[index] = {name: batch[row] for name, batch in named.items()}
        return [outputs[index] for index in range(len(inputs))]

    def host_maps(self, inputs: Sequence[Tensor | FrozenMaps]) -> list[FrozenMaps]:
        """`frozen_maps` for threads that go on to other work, and must hold nothing on a GPU meanwhile."""
        if all(isinstance(one, dict) for one in inputs):
            return [_on_host(one) for one in inputs if isinstance(one, dict)]
        with gpu_turn(self.device):
            return list(map(_on_host, self.frozen_maps(inputs)))

    def send(self, data: Tensor | FrozenMaps) -> Any:
        """Pixels or frozen maps, on this device."""
        if isinstance(data, dict):
            return {name: send(one, self.device) for name, one in data.items()}
        return send(data, self.device)

    def images_per_pass(self, views: Sequence[View]) -> int:
        """As many images as keep a GPU busy. A CPU gains nothing from more than one."""
        pixels = max((view.short_side * view.max_side for view in views), default=GPU_BATCH_PIXELS)
        return max(1, int(GPU_BATCH_PIXELS / pixels)) if self.device.type == "cuda" else 1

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


def build_split_backbone(cfg: CfgNode, build: Callable[[CfgNode], Any] = build_backbone) -> SplitBackbone:
    """The backbone of a config, in its precision.

    A trained run must build with no network. So pretrained weights are not fetched when MODEL.WEIGHTS will
    replace them, and their absence is an error only if the backbone is used before a checkpoint fills it.
    """
    try:
        if cfg.MODEL.WEIGHTS and cfg.MODEL.BACKBONE.PRETRAINED:
            raise MissingWeights(f"The backbone's weights have not been loaded from {cfg.MODEL.WEIGHTS}.")
        backbone = build(cfg)
    except MissingWeights as error:
        blank = cfg.clone()
        blank.defrost()
        blank.MODEL.BACKBONE.PRETRAINED = ""
        backbone = build(blank)
        backbone.missing_weights = str(error)
    backbone.set_normalisation(cfg)
    backbone.to(memory_format=torch.channels_last)
    backbone.prefix.to(compute_dtype(cfg.MODEL.PRECISION, torch.device(cfg.MODEL.DEVICE)))
    if uses_int8(cfg):
        round_linear_layers(backbone.prefix)
    return backbone


def _on_host(maps: FrozenMaps) -> FrozenMaps:
    return {name: one.cpu() for name, one in maps.items()}


def freeze_stages(cfg: CfgNode, stages: Sequence[nn.Module]) -> None:
    """Apply MODEL.BACKBONE.FREEZE_AT to the stages from the third on. The first two are the prefix."""
    count = cfg.MODEL.BACKBONE.FREEZE_AT
    if not 2 <= count <= 2 + len(stages):
        raise InputError(
            f"MODEL.BACKBONE.FREEZE_AT must be from 2 to {2 + len(stages)}: the first two stages never train."
        )
    for stage in stages[: count - 2]:
        stage.requires_grad_(False)


def same_shapes(tensors: Sequence[Tensor]) -> list[list[int]]:
    """Indices in groups that can be stacked. Padding would make a result depend on the rest of its batch."""
    groups = defaultdict(list)
    for index, tensor in enumerate(tensors):
        groups[tensor.shape, tensor.dtype, tensor.device].append(index)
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
        raise MissingWeights(
            f"Cannot get the pretrained weights {source} ({str(error).strip().splitlines()[0]}). Check the "
            "connection to huggingface.co, or copy its model.safetensors from another machine and set "
            "MODEL.BACKBONE.PRETRAINED to that file."
        ) from None
