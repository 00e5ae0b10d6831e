"""Running a detector over a data set: in every process, with the caches and any proposal files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from casd.data.dataset import Detections, TaggedImage
from casd.data.records import Record, as_record
from casd.data.sample import Proposals, Sample
from casd.data.views import View
from casd.engine.predictor import Predictor
from casd.errors import InputError
from casd.features import FeatureStore
from casd.modeling.dense import DenseDetector
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.parallel import share
from casd.progress import progress
from casd.proposals.store import ProposalStore


class Survey:
    """Data sets are met again, so their features are cached. Photos seen once would only fill the disk."""

    def __init__(
        self, predictor: Predictor, features: FeatureStore | None = None, cached: bool = True
    ) -> None:
        """`features` is the store that the run has filled, if any."""
        self.predictor = predictor
        self.proposals = None
        cfg, model = predictor.cfg, predictor.model
        if isinstance(model, WeaklySupervisedDetector | DenseDetector):
            self.model = model
            features = features or FeatureStore(model.backbone, cfg.MODEL.BACKBONE.CACHE_GB if cached else 0)
            limit = cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
            self.proposals = ProposalStore(cfg, features, limit, not isinstance(model, DenseDetector))

    @property
    def views(self) -> Sequence[View]:
        return self.model.read_record.views  # which a mapper may yet choose

    def use_proposals(self, given: Mapping[Path, Proposals]) -> None:
        if self.proposals:
            self.proposals.from_files |= given
        elif given:
            raise InputError("This detector takes no proposals, so it cannot use a proposal file.")

    def detections(self, images: Sequence[TaggedImage], only_tagged: bool = False) -> list[Detections]:
        def work(part: Sequence[TaggedImage]) -> Iterator[Detections]:
            each = self.predictor.stream(part, only_tagged, self._records if self.proposals else None)
            for found in progress(each, "Detecting", len(part)):
                if isinstance(found, InputError):
                    raise found
                yield found

        if self.proposals:
            self.proposals.features.reserve(images, self.views)
        return share(work, images)

    def _records(self, images: Sequence[TaggedImage]) -> list[Record]:
        assert self.proposals
        inputs = self.proposals.features.compute(images, self.views)
        return [
            as_record(Sample(image, views, self.proposals.lookup(image, views)))
            for image, views in zip(images, inputs, strict=True)
        ]
