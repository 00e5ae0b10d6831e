"""The labeller of photos.yaml."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from casd.data.dataset import TaggedImage
from casd.data.seeds import Drawn, Seeds
from casd.features import FeatureStore
from casd.labelling.base import LABELLER_REGISTRY, Labeller
from casd.labelling.candidates.evidence import Evidence, gather_evidence
from casd.labelling.candidates.examples import Truth
from casd.labelling.candidates.finder import Finder, Offers
from casd.labelling.candidates.judge import Judge, fit_judge
from casd.labelling.candidates.words import as_words, choose_queries, vocabulary
from casd.labelling.class_maps import ClassMapLabeller
from casd.labelling.fitting import balanced_sample
from casd.modeling.int8 import uses_int8
from casd.parallel import gpu_turn, operator_threads, spread
from casd.progress import progress

WEIGHT_SLOPE = 6.0  # a seed's weight rises from a half at SEED_LEVEL towards 1


@LABELLER_REGISTRY.register()
class CandidateLabeller(Labeller):
    """OWL-ViT offers boxes, class maps say where each tag is, and a judge learns which boxes are objects."""

    passes = 3.6

    def __init__(self, cfg: CfgNode, classes: Sequence[str], features: FeatureStore) -> None:
        super().__init__(cfg, classes, features)
        self.settings = cfg.LABELLER.CANDIDATES
        self.device, self.dtype = features.backbone.device, features.backbone.dtype
        self.finder = Finder(self.settings.MODEL, self.device, self.dtype, features.room, uses_int8(cfg))
        wanted = max(self.settings.IMAGES_PER_CLASS * len(classes), self.settings.MIN_IMAGES)
        self.sample_size = min(wanted, self.settings.MAX_IMAGES)
        self.class_maps = ClassMapLabeller(cfg, classes, features, self.sample_size)
        self.fitted_on: dict[Path, Evidence] = {}  # spares those photos a second visit

    @torch.no_grad()
    def fit(self, images: Sequence[TaggedImage], drawn: Drawn) -> None:
        self.finder.reserve(images)
        comm.synchronize()  # so that no process makes room while another writes
        if not comm.is_main_process():
            return
        images = self._sample(images, drawn)
        candidates = list(progress(spread(self._visit, images), "Candidate boxes", len(images)))
        self.class_maps.fit(images, drawn)
        evidence = list(spread(lambda pair: self._evidence(*pair), zip(images, candidates, strict=True)))
        self.fitted_on = {image.path: photo for image, photo in zip(images, evidence, strict=True)}

        truths = [Truth.of(drawn[image.path], image) if image.path in drawn else None for image in images]
        with operator_threads(1):  # so that the number of cores does not change the rounding
            words = self.finder.queries(vocabulary())
            names = self.finder.queries(list(map(as_words, self.classes)))
        queries = choose_queries(evidence, truths, words, names, self.settings)
        with operator_threads(1):
            judge = fit_judge(evidence, truths, queries, self.settings, self._host_dtype, self.cfg.SEED)
        self.state = {"class_maps": self.class_maps.state, "judge": judge.state()}

    def __call__(self, image: TaggedImage) -> Seeds:
        judge, photo = self._judge, self.fitted_on.pop(image.path, None)
        if photo is None or photo.tags != image.tags:
            photo = self._evidence(image, self.finder.candidates(image))
        picks = judge.picks(judge.describe(photo))
        weights = picks.is_sure * (WEIGHT_SLOPE * (picks.levels - self.settings.SEED_LEVEL)).sigmoid()
        boxes = picks.boxes.numpy() * ([image.width, image.height] * 2)
        return Seeds(boxes, np.array(image.tags)[picks.columns.numpy()], weights.numpy())

    @cached_property
    def _judge(self) -> Judge:
        self.class_maps.state = self.state["class_maps"]
        return Judge.from_state(self.settings, self._host_dtype, self.state["judge"])

    @property
    def _host_dtype(self) -> torch.dtype:
        return self.dtype if self.device.type == "cpu" else torch.float32

    def _sample(self, images: Sequence[TaggedImage], drawn: Drawn) -> list[TaggedImage]:
        """Drawn photos first, up to half of the sample unless the others are too few to fill it."""
        rng, room = np.random.default_rng(self.cfg.SEED), self.sample_size
        boxed = [image for image in images if image.path in drawn]
        tagged = [image for image in images if image.path not in drawn]
        chosen: list[TaggedImage] = []
        for group, count in (boxed, max(room // 2, room - len(tagged))), (tagged, room):
            if group:
                rows, _ = balanced_sample(group, len(self.classes), count - len(chosen), rng)
                chosen += [group[row] for row in rows]
        return chosen

    def _visit(self, image: TaggedImage) -> Offers:
        self.class_maps.frozen(image)  # computed here, on every core
        return self.finder.candidates(image)

    @torch.no_grad()
    def _evidence(self, image: TaggedImage, candidates: Offers) -> Evidence:
        with gpu_turn(self.device):
            patches = self.class_maps.patches(image)
            maps = self.class_maps.maps(patches, image.tags)
            return gather_evidence(image.tags, candidates, patches, maps, self.dtype)
