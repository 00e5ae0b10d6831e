"""Each image's proposals: from a file, from the cache, or computed."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from casd.cache import cache_folder, content_key, load_array, save_array
from casd.data.dataset import TaggedImage
from casd.data.sample import Proposals, ViewInput
from casd.data.views import main_view, photo_of
from casd.engine.features import FeatureStore
from casd.errors import listing
from casd.proposals.files import read_proposals
from casd.proposals.grouping import grouped_proposals
from casd.proposals.selective_search import selective_search

logger = logging.getLogger(__name__)

VERSION = 2  # of what the generators return; part of the cache's path


class ProposalStore:
    def __init__(self, cfg: CfgNode, features: FeatureStore, limit: int, cached: bool = True) -> None:
        self.features = features
        self.limit = limit
        self.view = main_view(cfg) if cfg.PROPOSALS.GENERATOR == "grouping" else None
        self.from_files: dict[Path, Proposals] = {}
        self.folder = None
        if cached:
            source = f"{features.fingerprint}-{self.view.name}" if self.view else "pixels"
            self.folder = cache_folder() / "proposals" / f"{cfg.PROPOSALS.GENERATOR}{VERSION}-{source}"

    def has(self, image: TaggedImage) -> bool:
        return image.path in self.from_files or self._load(image) is not None

    def get(self, image: TaggedImage, at_hand: Sequence[ViewInput] = ()) -> Proposals:
        """`at_hand` are views whose features are computed already."""
        if image.path in self.from_files:
            boxes, scores = self.from_files[image.path]
            return Proposals(boxes[: self.limit], None if scores is None else scores[: self.limit])
        fractions = self._load(image)
        if fractions is None:
            fractions = self._generate(image, at_hand).astype(np.float32)
            if self.folder:
                save_array(self.folder / f"{content_key(image.path)}.npy", fractions)
        return Proposals(fractions[: self.limit] * np.array([image.width, image.height] * 2, np.float32))

    def _load(self, image: TaggedImage) -> np.ndarray | None:
        return load_array(self.folder / f"{content_key(image.path)}.npy") if self.folder else None

    def _generate(self, image: TaggedImage, at_hand: Sequence[ViewInput]) -> np.ndarray:
        if self.view is None:
            return selective_search(np.asarray(photo_of(image)))
        ready = [view for view in at_hand if view.view == self.view]
        view = (ready or self.features.compute([image], [self.view])[0])[0]
        return grouped_proposals(self.features.backbone.descriptors(view.data))


def proposals_from_file(path: Path, images: Sequence[TaggedImage]) -> dict[Path, Proposals]:
    proposals, empty = {}, []
    for image, (boxes, scores) in zip(images, read_proposals(path, images), strict=True):
        extent = np.array([image.width, image.height] * 2, np.float32)
        if len(boxes) == 0:
            empty.append(image.name)
            boxes, scores = np.array([[0, 0, *extent[:2]]], np.float32), None
        proposals[image.path] = Proposals(boxes.clip(0, extent), scores)
    if empty:
        logger.warning(f"{path} has no proposals for {listing(empty)}: using the whole image.")
    return proposals
