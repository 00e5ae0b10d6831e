"""The frozen prefix's output for each view of an image, cached on disk within a budget."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import ceil
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch.utils.data import get_worker_info

from casd.cache import CacheRoom, cache_folder, content_key, load_array, pack_arrays, save_array
from casd.data.dataset import TaggedImage
from casd.data.sample import FrozenMaps, Recolour, ViewInput, render_views
from casd.data.views import View
from casd.modeling.backbones import SplitBackbone

VERSION = 2  # of how views are rendered and stored; part of the cache's path
HEADER_BYTES = 256  # of an entry


class ViewReader(Protocol):
    def __call__(self, image: TaggedImage, view: View) -> ViewInput: ...


class FeatureStore:
    def __init__(self, backbone: SplitBackbone, budget_gb: float) -> None:
        self.backbone = backbone
        self.room = CacheRoom(budget_gb)
        self.root = cache_folder() / "features"

    @cached_property
    def fingerprint(self) -> str:
        return f"{self.backbone.fingerprint()}-{VERSION}"

    def reserve(self, images: Sequence[TaggedImage], views: Sequence[View]) -> None:
        """Claim room for as many as fit, the first view first."""
        self.room.reserve((self._entry(i, view), self.bytes_of(i, view)) for view in views for i in images)

    def has_room(self, image: TaggedImage, view: View) -> bool:
        return bool(self.room.reserved) and self._entry(image, view) in self.room

    def missing(self, image: TaggedImage, views: Sequence[View]) -> list[View]:
        """The views that have room in the cache and are not in it."""
        return [view for view in views if self.has_room(image, view) and self._read(image, view) is None]

    def reader(self, in_memory: int) -> ViewReader:
        """`compute` for one view. Of those with no room on disk, the last `in_memory` are kept."""

        def computed(image: TaggedImage, view: View) -> ViewInput:
            return self.compute([image], [view])[0][0]

        remembered = lru_cache(in_memory)(computed)
        return lambda image, view: (computed if self.has_room(image, view) else remembered)(image, view)

    def load(
        self, image: TaggedImage, views: Sequence[View], recolour: Recolour | None = None
    ) -> list[ViewInput]:
        """Frozen maps where they are cached, and pixels where they are not, on the host."""
        multiple, inputs = self.backbone.size_multiple, {}
        for view in () if recolour else views:
            if maps := self._read(image, view):
                inputs[view] = ViewInput(view, view.size(image.width, image.height, multiple), maps)
        if uncached := [view for view in views if view not in inputs]:
            inputs |= {one.view: one for one in render_views(image, uncached, multiple, recolour)}
        return [inputs[view] for view in views]

    def load_onto_device(
        self, image: TaggedImage, views: Sequence[View], recolour: Recolour | None = None
    ) -> list[ViewInput]:
        """For loading threads. A data loader's worker process must leave the GPU alone."""
        inputs = self.load(image, views, recolour)
        return (
            inputs
            if get_worker_info()
            else [one._replace(data=self.backbone.send(one.data)) for one in inputs]
        )

    def compute(self, images: Sequence[TaggedImage], views: Sequence[View]) -> list[list[ViewInput]]:
        """Frozen maps for each image and view, on the host."""
        loaded = [self.load(image, views) for image in images]
        for v, view in enumerate(views):
            outputs = self.backbone.host_maps([inputs[v].data for inputs in loaded])
            for image, inputs, maps in zip(images, loaded, outputs, strict=True):
                if isinstance(inputs[v].data, torch.Tensor) and self.has_room(image, view):
                    self._write(self._entry(image, view), maps)
                inputs[v] = inputs[v]._replace(data=maps)
        return loaded

    def _entry(self, image: TaggedImage, view: View) -> Path:
        return self.root / self.fingerprint / view.name / f"{content_key(image.path)}.npy"

    def bytes_of(self, image: TaggedImage, view: View) -> int:
        width, height = view.size(image.width, image.height, self.backbone.size_multiple)
        shapes = self.backbone.frozen_shapes.values()
        values = sum(channels * ceil(width / stride) * ceil(height / stride) for channels, stride in shapes)
        return values * self.backbone.dtype.itemsize + HEADER_BYTES

    # An entry is one NumPy record, with a field for each map. NumPy has no bfloat16, so a field holds bytes:
    # (h, w, D * bytes of a value).
    def _read(self, image: TaggedImage, view: View) -> FrozenMaps | None:
        record = load_array(self._entry(image, view)) if self.room.budget else None
        if record is None:
            return None
        record, dtype = np.asarray(record), self.backbone.dtype
        fields = record.dtype.names or ()
        return {name: torch.from_numpy(record[name][0]).view(dtype).permute(2, 0, 1) for name in fields}

    def _write(self, entry: Path, maps: FrozenMaps) -> None:
        save_array(entry, pack_arrays({name: _as_bytes(one) for name, one in maps.items()}))


def _as_bytes(one_map: torch.Tensor) -> np.ndarray:
    channels_last = one_map.permute(1, 2, 0)
    return channels_last.flatten().cpu().view(torch.uint8).view(*channels_last.shape[:2], -1).numpy()
