"""What a labeller is given and what it returns."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from fvcore.common.registry import Registry

from casd.data.dataset import TaggedImage
from casd.data.seeds import Drawn, Seeds
from casd.errors import InputError
from casd.features import FeatureStore
from casd.modeling.mining import build_miners
from casd.registry import check_part

LABELLER_REGISTRY = Registry("LABELLER")


class Labeller:
    """Learns from the tagged photos, then gives each photo's seeds.

    It is built only when seeds are missing, so it may load other models. LABELLER.ARGS are passed to it as
    keyword arguments.

    Attributes:
        features: the detector's frozen backbone, and the cache of its maps.
        state: all that `fit` learns, as tensors and plain values. It is saved, and comes back on the CPU:
            a stage that resumes gets it in place of a call of `fit`.
        passes: for the forecast, its time for a photo, in passes of the backbone over the main view.
    """

    passes = 1.3

    def __init__(self, cfg: CfgNode, classes: Sequence[str], features: FeatureStore) -> None:
        self.cfg = cfg
        self.classes = classes
        self.features = features
        self.state: dict[str, Any] = {}

    def fit(self, images: Sequence[TaggedImage], drawn: Drawn) -> None:
        """Every process calls this, so they can `share` the work. All then get the main one's `state`."""

    def __call__(self, image: TaggedImage) -> Seeds:
        """The objects of a photo's tags, of which it has at least one. Several threads call this at once."""
        raise NotImplementedError


def check_labeller(cfg: CfgNode) -> None:
    if cfg.LABELLER.NAME:
        check_part(LABELLER_REGISTRY, "labeller", cfg.LABELLER.NAME, cfg, [], None, **cfg.LABELLER.ARGS)
    elif any(miner.needs == "seeds" for miner in build_miners(cfg)):
        names = ", ".join(dict(LABELLER_REGISTRY))
        raise InputError(f"MODEL.REFINE.MINERS need seeds. Set LABELLER.NAME to one of: {names}.")


def build_labeller(cfg: CfgNode, classes: Sequence[str], features: FeatureStore) -> Labeller:
    check_labeller(cfg)
    return LABELLER_REGISTRY.get(cfg.LABELLER.NAME)(cfg, classes, features, **cfg.LABELLER.ARGS)
