"""Object detectors from image tags.

Heavy imports wait until they are needed, so that `casd --help` and `casd check` answer at once.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from casd.engine.predictor import Predictor


def load(run: str | Path) -> "Predictor":
    """The detector in a run folder or checkpoint file. Call it on an image to get `Instances`."""
    from casd.engine.predictor import Predictor

    return Predictor.load(Path(run))


def add_casd_config(cfg: "CfgNode") -> None:
    """Add this project's keys to a Detectron2 config, and register the parts that they name."""
    from casd import config

    config.add_casd_config(cfg)
