"""What the model is given. Nothing here has a field for annotated boxes.

Shape letters: B images, V views, N proposals, T tags of an image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from casd.data.dataset import TaggedImage
from casd.data.views import View, place_boxes


class Proposals(NamedTuple):
    boxes: np.ndarray  # (N, 4) in the photo's pixels
    objectness: np.ndarray | None = None  # (N,)


class Hints(NamedTuple):
    """What a preparation stage tells the miners about one image."""

    seeds: np.ndarray  # (n, 4) boxes to put before the proposals
    values: np.ndarray  # (rows, T) for the seeds, then the proposals; missing rows are 0


class ViewInput(NamedTuple):
    view: View
    size: tuple[int, int]  # width and height in pixels
    data: Tensor  # (3, h, w) uint8 pixels, or the frozen prefix's output for them
    mirrored: bool = False  # the prefix's output is to be flipped

    @property
    def flipped(self) -> bool:
        return self.view.flipped != self.mirrored


@dataclass(frozen=True)
class Sample:
    image: TaggedImage
    views: list[ViewInput]
    proposals: Proposals
    hints: np.ndarray | None = None  # (N, T)
    seed: int = 0  # of everything random that happens to this sample
    progress: float = 0.0  # the share of training done

    def view_boxes(self) -> np.ndarray:
        """(V, N, 4): the same proposals, in the same order, in each view's pixels."""
        photo = self.image.width, self.image.height
        return np.stack([place_boxes(self.proposals.boxes, photo, v.size, v.flipped) for v in self.views])


class Batch(NamedTuple):
    """Samples as tensors, padded with zeros."""

    boxes: Tensor  # (B, N, 4) in the photos' pixels
    view_boxes: Tensor  # (B, V, N, 4)
    flipped: Tensor  # (B, V) bool
    is_proposal: Tensor  # (B, N) bool
    objectness: Tensor  # (B, N)
    tags: Tensor  # (B, T) classes
    is_tag: Tensor  # (B, T) bool
    hints: Tensor  # (B, N, T)
    extent: Tensor  # (B, 1, 4) width, height, width, height

    @property
    def eligible(self) -> Tensor:
        """(B, N, T) bool: a real proposal and a real tag."""
        return self.is_proposal[..., None] & self.is_tag[:, None]


def collate(samples: Sequence[Sample], device: torch.device) -> Batch:
    rows = []
    for sample in samples:
        (boxes, objectness), image = sample.proposals, sample.image
        rows.append(
            (
                boxes,
                sample.view_boxes(),
                np.array([view.flipped for view in sample.views]),
                np.ones(len(boxes), bool),
                np.zeros(len(boxes), np.float32) if objectness is None else objectness,
                np.array(image.tags, np.int64),
                np.ones(len(image.tags), bool),
                np.zeros((len(boxes), len(image.tags)), np.float32) if sample.hints is None else sample.hints,
                np.array([[image.width, image.height] * 2], np.float32),
            )
        )
    return Batch(*(send(_stack_padded(column), device) for column in zip(*rows, strict=True)))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Move to the device without waiting for it."""
    if device.type == "cuda" and not tensor.is_cuda:
        with torch.cuda.device(device):  # or a loading thread would open the first GPU
            tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def _stack_padded(arrays: Sequence[np.ndarray]) -> Tensor:
    shape = [max(1, *sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stacked)
