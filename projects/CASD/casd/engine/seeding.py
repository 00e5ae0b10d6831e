"""The stage that gives every training photo its seeds. It resumes, and the processes share it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from casd import format_1
from casd.data.dataset import Dataset, TaggedImage
from casd.data.seeds import Drawn, Seeds
from casd.data.views import main_view
from casd.engine import checkpoints
from casd.engine.fingerprint import data_fingerprint
from casd.errors import InputError
from casd.features import FeatureStore
from casd.labelling import Labeller, build_labeller
from casd.labelling.store import SeedStore
from casd.modeling.backbones import build_split_backbone
from casd.parallel import from_main, share, spread
from casd.progress import progress

SEEDS_FOLDER = "seeds"
STATE_FILE = "labeller.pth"
PHOTOS_PER_FILE = 48  # for each process: the most work that a killed run loses


def find_seeds(cfg: CfgNode, dataset: Dataset, folder: Path, drawn: Drawn | None = None) -> list[Seeds]:
    """Each photo's seeds, with no training. They are kept in `folder`, and only missing ones are found."""
    return Seeding(cfg, dataset, drawn or {}, folder).run()


def labeller_settings(cfg: CfgNode) -> str:
    """Every setting that the seeds depend on, but for the length of training."""

    def values(node: CfgNode) -> list[Any]:
        return [
            (key, values(node[key]) if isinstance(node[key], CfgNode) else node[key]) for key in sorted(node)
        ]

    spec = cfg.MODEL.BACKBONE
    backbone = spec.NAME, spec.ARCHITECTURE, values(spec.ARGS), spec.PRETRAINED, spec.INSTANCE_HEAD
    return json.dumps([values(cfg.LABELLER), backbone, main_view(cfg), cfg.SEED])


class Seeding:
    """Other data or settings get another folder below `seeds/`, so nothing is ever replaced."""

    def __init__(self, cfg: CfgNode, dataset: Dataset, drawn: Drawn, run_folder: Path) -> None:
        self.cfg, self.drawn, self.run_folder = cfg, drawn, run_folder
        self.classes, self.images = dataset.classes, dataset.images  # and not its annotated objects
        inputs = repr([labeller_settings(cfg), dataset.classes, data_fingerprint(dataset, drawn)])
        folder = run_folder / SEEDS_FOLDER / hashlib.sha256(inputs.encode()).hexdigest()[:12]
        self.store = SeedStore(folder, dataset.classes)
        self.state_file = folder / STATE_FILE

    def run(self, features: FeatureStore | None = None) -> list[Seeds]:
        """`features` spares the labeller a backbone of its own."""
        seeds = from_main(self._stored)
        missing = [row for row, one in enumerate(seeds) if one is None]
        found = self._find([self.images[row] for row in missing], features)
        for row, one in zip(missing, progress(found, "Seeds", len(missing)), strict=True):
            seeds[row] = one
        return [one for one in seeds if one is not None]

    def state(self) -> dict[str, Any] | None:
        """What the labeller has learnt, or None if it has not been fitted."""
        return from_main(
            lambda: checkpoints.read_tensors(self.state_file)["state"] if self.state_file.is_file() else None
        )

    def fitted_state(self, features: FeatureStore | None = None) -> dict[str, Any]:
        """`state`, fitting the labeller for it if need be: where every photo is drawn, the seeds did not."""
        return self.state() or self._fitted_labeller(features).state

    def _stored(self) -> list[Seeds | None]:
        hints_file = self.run_folder / format_1.HINTS_FILE
        if hints_file.is_file() and not (self.run_folder / SEEDS_FOLDER).exists():
            hints = checkpoints.read_tensors(hints_file)
            is_same_labeller = self.cfg.LABELLER.NAME == "ClassMapLabeller" and not self.drawn
            if is_same_labeller and format_1.is_for(hints, "class_maps", self.images):
                checkpoints.write_tensors(self.state_file, {"state": hints["class_maps"]})
                self.store.add(self.images, format_1.seeds(hints, self.images))
        return self.store.read(self.images)

    def _find(self, images: Sequence[TaggedImage], features: FeatureStore | None) -> Iterator[Seeds]:
        """The labeller is fitted at once, and the seeds are found as they are asked for."""
        needed = any(image.tags and image.path not in self.drawn for image in images)
        labeller = self._fitted_labeller(features) if needed else None

        @torch.no_grad()
        def seeds_of(image: TaggedImage) -> Seeds:
            if image.path in self.drawn:
                return Seeds.from_drawn(self.drawn[image.path])
            seeds = labeller(image) if labeller and image.tags else Seeds()
            return self._checked(seeds, image)

        def write_each(parts: Iterable[Sequence[TaggedImage]]) -> Iterator[Seeds]:
            for part in parts:
                seeds = share(lambda mine: spread(seeds_of, mine), part)
                if comm.is_main_process():
                    self.store.add(part, seeds)
                yield from seeds

        return write_each(batched(images, PHOTOS_PER_FILE * comm.get_world_size(), strict=False))

    def _fitted_labeller(self, features: FeatureStore | None) -> Labeller:
        labeller = build_labeller(self.cfg, self.classes, features or self._own_features())
        state = self.state()
        if state is None:
            labeller.fit(self.images, self.drawn)
            if comm.is_main_process():
                checkpoints.write_tensors(self.state_file, {"state": labeller.state})
            state = self.state()  # as a resumed stage would get it
        assert state is not None
        labeller.state = state
        return labeller

    def _own_features(self) -> FeatureStore:
        cfg = self.cfg.clone()
        cfg.defrost()
        cfg.MODEL.WEIGHTS = ""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(cfg.SEED)
            backbone = build_split_backbone(cfg).to(cfg.MODEL.DEVICE)
        features = FeatureStore(backbone, cfg.MODEL.BACKBONE.CACHE_GB)
        features.reserve(self.images, [main_view(cfg)])
        comm.synchronize()  # so that no process makes room while another writes
        return features

    def _checked(self, seeds: Seeds, image: TaggedImage) -> Seeds:
        name = self.cfg.LABELLER.NAME
        if not set(seeds.classes.tolist()) <= set(image.tags):
            raise InputError(f"{name} gave {image.name} a seed of a class that is not among its tags.")
        if not (np.isfinite(seeds.boxes).all() and np.isfinite(seeds.weights).all()):
            raise InputError(f"{name} gave {image.name} a seed that is not a number.")
        return replace(seeds, origin=seeds.origin or name)
