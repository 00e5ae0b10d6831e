"""A view is one size and flip of a photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor

from casd.data.dataset import TaggedImage
from casd.data.images import read_image

MIN_SIDE = 32  # so that a sliver of a photo still has cells after the deepest stride
MAX_STRETCH = 4  # the longest side of an `AreaView`, over that of its square
DECODED_SIZE = (1000, 1000)  # a JPEG far above this is decoded at a fraction of its size


class View(NamedTuple):
    short_side: int
    max_side: int
    flipped: bool = False

    @property
    def name(self) -> str:
        return f"{self.short_side}-{self.max_side}{'-flipped' if self.flipped else ''}"

    def scale(self, width: int, height: int) -> float:
        return min(self.short_side / min(width, height), self.max_side / max(width, height))

    def size(self, width: int, height: int, multiple: int) -> tuple[int, int]:
        """The width and height of this view of a photo, in whole multiples."""
        scale = self.scale(width, height)
        w, h = (round(max(side * scale, MIN_SIDE) / multiple) * multiple for side in (width, height))
        return w, h

    def render(self, photo: Image.Image, size: tuple[int, int]) -> Tensor:
        """(3, h, w) uint8 RGB."""
        resized = photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
        if self.flipped:
            resized = resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


class AreaView(View):
    """It has the area of a square of `short_side`, so every photo takes the same time whatever its shape."""

    @classmethod
    def of(cls, pixels: int) -> Self:
        side = round(pixels**0.5)
        return cls(side, MAX_STRETCH * side)

    @property
    def name(self) -> str:
        return f"0-{self.short_side}"

    def scale(self, width: int, height: int) -> float:
        return min(self.short_side / (width * height) ** 0.5, self.max_side / max(width, height))


def place_boxes(
    boxes: np.ndarray, photo: tuple[int, int], size: tuple[int, int], flipped: bool
) -> np.ndarray:
    """Move boxes from a photo's pixels to those of a view of `size`. No row is dropped or reordered."""
    placed = boxes * np.tile(np.divide(size, photo), 2).astype(np.float32)
    if flipped:
        placed[:, [0, 2]] = size[0] - placed[:, [2, 0]]
    return placed


def arrange(pattern: Sequence[tuple[int, bool]], scales: Sequence[View]) -> list[View]:
    return [scales[index % len(scales)]._replace(flipped=flipped) for index, flipped in pattern]


def _scales(cfg: CfgNode, sizes: Sequence[int], max_side: int) -> list[View]:
    return [View(size, min(size, max_side) if cfg.INPUT.SIZE_IS_LONG_SIDE else max_side) for size in sizes]


def training_scales(cfg: CfgNode) -> list[View]:
    return _scales(cfg, cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN)


def main_view(cfg: CfgNode) -> View:
    """The view that proposals are grouped on, and the only test view without augmentation."""
    return _scales(cfg, [cfg.INPUT.MIN_SIZE_TEST], cfg.INPUT.MAX_SIZE_TEST)[0]


def inference_views(cfg: CfgNode) -> list[View]:
    aug = cfg.TEST.AUG
    if not aug.ENABLED:
        return [main_view(cfg)]
    flips = (False, True) if aug.FLIP else (False,)
    scales = _scales(cfg, aug.MIN_SIZES, aug.MAX_SIZE)
    return [scale._replace(flipped=flipped) for scale in scales for flipped in flips]


@dataclass(frozen=True, kw_only=True)
class LoadedImage(TaggedImage):
    """An image that came from memory, not from its path."""

    photo: Image.Image


def photo_of(image: TaggedImage) -> Image.Image:
    return image.photo if isinstance(image, LoadedImage) else read_image(image.path, at_least=DECODED_SIZE)
