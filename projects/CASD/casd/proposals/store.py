"""A data set's proposals: from a file, from the cache, or from a fixed generator."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from casd.cache import cache_folder, content_key, load_array, save_array
from casd.data.dataset import TaggedImage
from casd.data.sample import Proposals, ViewInput
from casd.errors import InputError, listing
from casd.features import FeatureStore
from casd.modeling.generator import FixedGenerator, generator_class
from casd.proposals.files import read_proposals

logger = logging.getLogger(__name__)

VERSION = 2  # of what the generators return; part of the cache's path


class ProposalStore:
    def __init__(self, cfg: CfgNode, features: FeatureStore, limit: int, generates: bool = True) -> None:
        """Unless it `generates`, it holds only the proposals from files."""
        self.features = features
        self.limit = limit
        self.from_files: dict[Path, Proposals] = {}
        kind = generator_class(cfg)
        self.generator = (
            kind(cfg, features.backbone) if generates and issubclass(kind, FixedGenerator) else None
        )
        self.view = self.generator.view if self.generator else None
        self.name = f"{cfg.PROPOSALS.GENERATOR}{VERSION}"

    def lacks(self, image: TaggedImage) -> bool:
        """Whether `lookup` would have to generate them."""
        return (
            bool(self.generator)
            and image.path not in self.from_files
            and load_array(self._entry(image)) is None
        )

    def lookup(self, image: TaggedImage, at_hand: Sequence[ViewInput] = ()) -> Proposals | None:
        """None where the model will generate its own. `at_hand` are views that hold frozen maps."""
        if image.path in self.from_files:
            return self.from_files[image.path].take(slice(self.limit))
        if self.generator is None:
            return None
        fractions = load_array(self._entry(image))
        if fractions is None:
            if self.view and all(one.view != self.view for one in at_hand):
                (at_hand,) = self.features.compute([image], [self.view])
            fractions = self.generator.search(image, at_hand).astype(np.float32)
            save_array(self._entry(image), fractions)
        return Proposals.from_fractions(fractions[: self.limit], image)

    def get(self, image: TaggedImage) -> Proposals:
        if (proposals := self.lookup(image)) is None:
            raise InputError("This PROPOSALS.GENERATOR has to be trained, so it has no proposals to give.")
        return proposals

    def _entry(self, image: TaggedImage) -> Path:
        source = f"{self.features.fingerprint}-{self.view.name}" if self.view else "pixels"
        return cache_folder() / "proposals" / f"{self.name}-{source}" / f"{content_key(image.path)}.npy"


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
