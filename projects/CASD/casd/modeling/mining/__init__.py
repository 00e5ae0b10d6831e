"""Miners make each refinement branch's picks: the proposals that it takes for objects."""

from detectron2.config import CfgNode

from casd.errors import InputError
from casd.modeling.mining import cap, mist, oicr, pcl, seeded  # noqa: F401  (they register themselves)
from casd.modeling.mining.base import MINER_REGISTRY, Candidates, Miner, Picks
from casd.registry import check_part

__all__ = ["MINER_REGISTRY", "Candidates", "Miner", "Picks", "build_miner", "build_miners"]

Seeds = Picks  # the name that miners written for 0.1.0 import


def build_miner(name: str, **settings: object) -> Miner:
    check_part(MINER_REGISTRY, "miner", name, **settings)
    return MINER_REGISTRY.get(name)(**settings)


def build_miners(cfg: CfgNode) -> list[Miner]:
    """One for each refinement branch."""
    refine = cfg.MODEL.REFINE
    for name, settings in refine.MINER_ARGS.items():
        if not isinstance(settings, dict):
            raise InputError(f"MODEL.REFINE.MINER_ARGS.{name} must hold keyword arguments.")
        check_part(MINER_REGISTRY, "miner", name, **settings)
    return [build_miner(name, **refine.MINER_ARGS.get(name, {})) for name in refine.MINERS]
