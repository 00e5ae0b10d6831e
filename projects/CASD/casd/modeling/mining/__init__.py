"""Miners choose the seeds: the boxes that stand in for annotations."""

from casd.errors import InputError
from casd.modeling.mining import cap, class_maps, mist, oicr, pcl  # noqa: F401  (they register themselves)
from casd.modeling.mining.base import MINER_REGISTRY, Candidates, Miner, Seeds

__all__ = ["MINER_REGISTRY", "Candidates", "Miner", "Seeds", "build_miner"]


def build_miner(name: str) -> Miner:
    if name not in MINER_REGISTRY:
        raise InputError(f"There is no miner {name!r}. The miners are: {', '.join(dict(MINER_REGISTRY))}.")
    return MINER_REGISTRY.get(name)()
