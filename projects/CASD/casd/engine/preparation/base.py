"""What turns a data set into a model's training records."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from detectron2.config import CfgNode
from fvcore.common.registry import Registry

from casd.data.dataset import Dataset
from casd.data.loader import tags_as_annotations
from casd.data.records import Record
from casd.data.sample import Proposals
from casd.data.seeds import Drawn, Seeds
from casd.engine.forecast import Workload
from casd.errors import InputError
from casd.features import FeatureStore
from casd.modeling.detector import Detector
from casd.registry import check_part

MAPPER_REGISTRY = Registry("MAPPER")


class TrainingMapper:
    """Makes a model's training records. It reads its settings when built, and does long work in `prepare`.

    Attributes:
        features: its cache of the model's frozen maps, if it has one.
        seeds: each photo's, once it is prepared.
        computes: whether `record` may have to run the backbone, once it is prepared.
    """

    def __init__(self, cfg: CfgNode, model: Detector, dataset: Dataset, drawn: Drawn) -> None:
        self.cfg, self.drawn = cfg, drawn
        self.dataset = Dataset(dataset.classes, dataset.images)  # without the annotated objects
        self.features: FeatureStore | None = None
        self.seeds: list[Seeds] = []
        self.computes = False

    def use_proposals(self, given: Mapping[Path, Proposals]) -> None:
        if given:
            raise InputError("This detector takes no proposals, so it cannot use a proposal file.")

    def workloads(self) -> list[Workload]:
        """What a run will ask of `features`, for a forecast: the least and the most, or none if unknown."""
        return []

    def prepare(self) -> Self:
        raise NotImplementedError

    def record(self, index: int, rng: np.random.Generator, share_done: float) -> Record:
        """A photo's record, whose randomness all comes from `rng`."""
        raise NotImplementedError

    def dataset_dicts(self) -> list[Record]:
        """The data set to give Detectron2's loader, along with this mapper."""
        return [
            {"index": index, "file_name": str(image.path), "height": image.height, "width": image.width}
            | tags_as_annotations(image)
            for index, image in enumerate(self.dataset.images)
        ]

    def __call__(self, dataset_dict: Record) -> Record:
        """For Detectron2's loader, which seeds NumPy in each worker and does not tell it the step."""
        record = self.record(dataset_dict["index"], np.random.default_rng(np.random.randint(2**31)), 0.0)
        record.pop("share_done", None)  # the model reads it from the event storage
        return record


def build_mapper(
    cfg: CfgNode, model: Detector, dataset: Dataset, drawn: Drawn | None = None
) -> TrainingMapper:
    arguments = cfg, model, dataset, drawn or {}
    check_part(MAPPER_REGISTRY, "mapper", cfg.DATALOADER.MAPPER, *arguments)
    return MAPPER_REGISTRY.get(cfg.DATALOADER.MAPPER)(*arguments)
