"""What the model works on: one photo as a `Sample`, and several as a `Batch` of tensors.

Annotated boxes have no field here. Shape letters: B images, V views, N proposals, T tags of an image.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from casd.data.dataset import TaggedImage
from casd.data.seeds import DRAWN, Seeds
from casd.data.views import View, photo_of, place_boxes

FrozenMaps = dict[str, Tensor]  # the frozen prefix's outputs (D, h, w), by name; the blocks read "features"
Recolour = Callable[[Image.Image], Image.Image]


class Proposals(NamedTuple):
    boxes: np.ndarray  # (N, 4) in the photo's pixels
    objectness: np.ndarray | None = None  # (N,)
    context: np.ndarray | None = None  # (N, T): how visible each tag still is with the box hidden

    @classmethod
    def from_fractions(cls, fractions: np.ndarray, image: TaggedImage) -> Self:
        return cls(fractions * np.array([image.width, image.height] * 2, np.float32))

    def take(self, rows: np.ndarray | slice) -> Proposals:
        return Proposals(self.boxes[rows], *(None if values is None else values[rows] for values in self[1:]))

    def after(self, boxes: np.ndarray) -> Proposals:
        """These proposals, after other boxes whose further fields are 0."""

        def padded(values: np.ndarray | None) -> np.ndarray | None:
            if values is None:
                return None
            return np.concatenate([np.zeros((len(boxes), *values.shape[1:]), values.dtype), values])

        return Proposals(np.concatenate([boxes, self.boxes]), padded(self.objectness), padded(self.context))


class ViewInput(NamedTuple):
    view: View
    size: tuple[int, int]  # width and height in pixels
    data: Tensor | FrozenMaps  # (3, h, w) uint8 pixels, or the frozen prefix's output for them
    mirrored: bool = False  # the prefix's output is to be flipped

    @property
    def flipped(self) -> bool:
        return self.view.flipped != self.mirrored

    def frozen(self, name: str = "features") -> Tensor:
        """One of the frozen maps, facing the way that `flipped` says."""
        assert isinstance(self.data, dict), "the view still holds pixels"
        return self.data[name].flip(-1) if self.mirrored else self.data[name]


def render_views(
    image: TaggedImage, views: Sequence[View], size_multiple: int, recolour: Recolour | None = None
) -> list[ViewInput]:
    photo = recolour(photo_of(image)) if recolour else photo_of(image)
    sizes = [view.size(image.width, image.height, size_multiple) for view in views]
    return [ViewInput(view, size, view.render(photo, size)) for view, size in zip(views, sizes, strict=True)]


@dataclass(frozen=True)
class Sample:
    """A record with nothing left out: records.py explains the fields."""

    image: TaggedImage
    views: list[ViewInput]
    proposals: Proposals | None = None
    seeds: Seeds = field(default_factory=Seeds)
    noise_seed: int = 0
    share_done: float = 0.0
    only_tagged: bool = False

    @cached_property
    def regions(self) -> Proposals:
        """The boxes that the heads see: the sure seeds, then the proposals."""
        assert self.proposals is not None
        return self.proposals.after(self.seeds.boxes[self.seeds.sure])

    @property
    def only_classes(self) -> tuple[int, ...] | None:
        """The classes to find, or None for any."""
        return self.image.tags if self.only_tagged else None

    def place(self, boxes: np.ndarray) -> np.ndarray:
        """(V, n, 4): the same boxes, in the same order, in each view's pixels."""
        photo = self.image.width, self.image.height
        return np.stack([place_boxes(boxes, photo, view.size, view.flipped) for view in self.views])


class Batch(NamedTuple):
    """Samples as tensors, padded with zeros."""

    boxes: Tensor  # (B, N, 4) in the photos' pixels
    view_boxes: Tensor  # (B, V, N, 4)
    flipped: Tensor  # (B, V) bool
    is_proposal: Tensor  # (B, N) bool
    objectness: Tensor  # (B, N)
    context: Tensor  # (B, N, T)
    tags: Tensor  # (B, T) classes
    is_tag: Tensor  # (B, T) bool
    seeded: Tensor  # (B, N, T): the weight of a box that is a seed of that tag, and 0 elsewhere
    doubtful: Tensor  # (B, K, 4): the doubtful regions
    is_drawn: Tensor  # (B, 1) bool: the seeds are the user's own boxes
    extent: Tensor  # (B, 1, 4) width, height, width, height

    @property
    def eligible(self) -> Tensor:
        """(B, N, T) bool: a real proposal and a real tag."""
        return self.is_proposal[..., None] & self.is_tag[:, None]

    def only_view(self, v: int) -> Batch:
        return self._replace(view_boxes=self.view_boxes[:, v : v + 1], flipped=self.flipped[:, v : v + 1])


def collate(samples: Sequence[Sample], device: torch.device) -> Batch:
    rows = [_unpadded(sample) for sample in samples]
    return Batch(**{name: send(stack_padded([row[name] for row in rows]), device) for name in Batch._fields})


def _unpadded(sample: Sample) -> dict[str, np.ndarray]:
    (boxes, objectness, context), image, seeds = sample.regions, sample.image, sample.seeds
    tags, sure = np.array(image.tags, np.int64), seeds.sure
    seeded = np.zeros((len(boxes), len(tags)), np.float32)
    seeded[: sure.sum()] = seeds.weights[sure, None] * (seeds.classes[sure, None] == tags)
    return {
        "boxes": boxes,
        "view_boxes": sample.place(boxes),
        "flipped": np.array([view.flipped for view in sample.views]),
        "is_proposal": np.ones(len(boxes), bool),
        "objectness": np.zeros(len(boxes), np.float32) if objectness is None else objectness,
        "context": np.zeros_like(seeded) if context is None else context,
        "tags": tags,
        "is_tag": np.ones(len(tags), bool),
        "seeded": seeded,
        "doubtful": seeds.boxes[~sure],
        "is_drawn": np.array([seeds.origin == DRAWN]),
        "extent": np.array([[image.width, image.height] * 2], np.float32),
    }


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Move to the device without waiting for it."""
    if device.type == "cuda" and not tensor.is_cuda:
        with torch.cuda.device(device):  # or a loading thread would open the first GPU
            tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def stack_padded(arrays: Sequence[np.ndarray]) -> Tensor:
    shape = [max(1, *sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stacked)
