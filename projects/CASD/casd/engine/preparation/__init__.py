"""From a data set to training records: the resumable stages before training, and the mappers over them."""

from casd.engine.preparation.base import MAPPER_REGISTRY, TrainingMapper, build_mapper
from casd.engine.preparation.dense import DenseMapper
from casd.engine.preparation.filling import fill_caches
from casd.engine.preparation.regions import RegionMapper

__all__ = ["MAPPER_REGISTRY", "DenseMapper", "RegionMapper", "TrainingMapper", "build_mapper", "fill_caches"]
