"""Object detectors from image tags.

Heavy imports wait until they are needed, so that `casd --help` and `casd check` answer at once.
"""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch
    from detectron2.config import CfgNode

    from casd.engine.predictor import Predictor

# Importing Detectron2 compiles two losses with it, which are never called here.
warnings.filterwarnings("ignore", "`torch.jit.script`", FutureWarning)


def load(run: str | Path, device: str | torch.device | None = None, size: int | None = None) -> Predictor:
    """The detector in a run folder or checkpoint file. Call it on a photo, or a list, to get `Instances`.

    Args:
        device: such as "cpu" or "cuda:1". By default a GPU, if there is one.
        size: see each photo once, with this many pixels on its short side, in place of the run's test views.
    """
    from casd.engine.predictor import Predictor

    return Predictor.load(Path(run), device, size)


def add_casd_config(cfg: CfgNode) -> None:
    """Add this project's keys to a Detectron2 config, and register the parts that they name."""
    from casd import config

    config.add_casd_config(cfg)
