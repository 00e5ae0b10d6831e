"""The frozen prefix's output for each view of an image, cached on disk within a budget."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch

from casd.cache import cache_folder, content_key, feature_entries, load_array, save_array
from casd.data.dataset import TaggedImage
from casd.data.mapper import Recolour
from casd.data.sample import ViewInput, send
from casd.data.views import View, photo_of
from casd.modeling.backbones import SplitBackbone
from casd.parallel import chunks

VERSION = 1  # of how views are rendered and stored; part of the cache's path
SPARE_DISK = 2e9  # bytes left free for checkpoints
GPU_BATCH_PIXELS = 3e6


class FeatureStore:
    def __init__(self, backbone: SplitBackbone, budget_gb: float) -> None:
        self.backbone = backbone
        self.budget = budget_gb * 1e9
        self.root = cache_folder() / "features"
        self.reserved: dict[str, int] = {}  # the entries that this run may write, and their bytes

    @cached_property
    def fingerprint(self) -> str:
        return f"{self.backbone.fingerprint()}-{VERSION}"

    def reserve(self, images: Sequence[TaggedImage], views: Sequence[View]) -> None:
        """Claim room for as many of these as fit, deleting the oldest entries of other runs to make it."""
        if not self.budget:
            return
        stored = self._stored()
        free = shutil.disk_usage(next(folder for folder in self.root.parents if folder.exists())).free
        room = min(self.budget, sum(stored.values()) + free - SPARE_DISK) - sum(self.reserved.values())
        for view in views:  # the first is read most
            for image in images:
                entry, size = self._entry(image, view), self._bytes(image, view)
                if entry not in self.reserved and size <= room:
                    self.reserved[entry] = size
                    room -= size
        for entry, size in stored.items():
            if entry not in self.reserved:
                room -= size
                if room < 0:
                    with suppress(OSError):
                        Path(entry).unlink()

    def missing(self, image: TaggedImage, views: Sequence[View]) -> list[View]:
        """The views that have room in the cache and are not in it."""
        wanted = (view for view in views if self.reserved and self._entry(image, view) in self.reserved)
        return [view for view in wanted if self._read(image, view) is None]

    def load(
        self, image: TaggedImage, views: Sequence[View], recolour: Recolour | None = None
    ) -> list[ViewInput]:
        """Features where they are cached, and pixels where they are not, on the model's device."""
        photo, inputs = None, []
        for view in views:
            size = view.size(image.width, image.height, self.backbone.size_multiple)
            data = None if recolour else self._read(image, view)
            if data is None:
                if photo is None:
                    photo = photo_of(image)
                    photo = recolour(photo) if recolour else photo
                data = view.render(photo, size)
            inputs.append(ViewInput(view, size, send(data, self.backbone.mean.device)))
        return inputs

    def compute(self, images: Sequence[TaggedImage], views: Sequence[View]) -> list[list[ViewInput]]:
        """Features for each image and view."""
        loaded = [self.load(image, views) for image in images]
        for v, view in enumerate(views):
            outputs = self.backbone.frozen_features([inputs[v].data for inputs in loaded])
            for image, inputs, features in zip(images, loaded, outputs, strict=True):
                if inputs[v].data.dtype == torch.uint8 and self.reserved:
                    self._write(self._entry(image, view), features)
                inputs[v] = inputs[v]._replace(data=features)
        return loaded

    def batches(self, images: Sequence[TaggedImage], views: Sequence[View]) -> list[Sequence[TaggedImage]]:
        """As many images at a time as keep a GPU busy. A CPU gains nothing from more than one."""
        pixels = max((view.short_side * view.max_side for view in views), default=GPU_BATCH_PIXELS)
        return chunks(images, max(1, int(GPU_BATCH_PIXELS / pixels)) if self.backbone.mean.is_cuda else 1)

    def _entry(self, image: TaggedImage, view: View) -> str:
        return str(self.root / self.fingerprint / view.name / f"{content_key(image.path)}.npy")

    def _bytes(self, image: TaggedImage, view: View) -> int:
        backbone = self.backbone
        w, h = (
            -(-side // backbone.prefix_stride)
            for side in view.size(image.width, image.height, backbone.size_multiple)
        )
        return w * h * backbone.prefix_channels * backbone.dtype.itemsize + 128  # with the file's header

    def _stored(self) -> dict[str, int]:
        """Every run's entries and their bytes, newest first."""
        found = []
        for path in feature_entries():
            with suppress(FileNotFoundError):  # another run may be at work
                status = path.stat()
                found.append((status.st_mtime, str(path), status.st_size))
        return {entry: size for _, entry, size in sorted(found, reverse=True)}

    # NumPy has no bfloat16, so entries hold bytes: (h, w, D * bytes of a value).
    def _read(self, image: TaggedImage, view: View) -> torch.Tensor | None:
        array = load_array(Path(self._entry(image, view))) if self.budget else None
        return None if array is None else torch.from_numpy(array).view(self.backbone.dtype).permute(2, 0, 1)

    def _write(self, entry: str, features: torch.Tensor) -> None:
        if entry in self.reserved:
            save_array(Path(entry), features.permute(1, 2, 0).contiguous().cpu().view(torch.uint8).numpy())
