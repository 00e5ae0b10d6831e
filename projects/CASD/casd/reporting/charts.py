"""The report's line charts, as points for its SVG, and the loss log that most of them show."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

MOST_POINTS = 120


@dataclass(frozen=True)
class Chart:
    points: str  # "x,y x,y ..." on a square of 100, with y downwards
    right: float  # the values at the ends of the axes, which start from zero
    top: float


def precision_chart(precision: Sequence[float]) -> Chart:
    return _chart(np.linspace(0, 1, len(precision)), np.array(precision), right=1, top=1)


def loss_charts(metrics_file: Path) -> dict[str, Chart]:
    """A chart for each loss in Detectron2's metrics.json. Long logs are averaged down to MOST_POINTS."""
    charts = {}
    for name, log in sorted(_read_losses(metrics_file).items()):
        spans = np.array_split(np.array(sorted(log.items())), min(len(log), MOST_POINTS))
        iterations, losses = np.array([span.mean(axis=0) for span in spans]).T
        top = MaxNLocator(5).tick_values(0, max(losses.max(), 1e-9))[-1]
        charts[name] = _chart(iterations + 1, losses, right=max(log) + 1, top=top)
    return charts


def _read_losses(metrics_file: Path) -> dict[str, dict[int, float]]:
    """Each loss by iteration. Where a resumed run repeats an iteration, the later line wins."""
    losses: dict[str, dict[int, float]] = defaultdict(dict)
    for line in metrics_file.read_text(errors="replace").splitlines():
        try:
            record = json.loads(line)
        except json.JSONDecodeError:  # a run killed in the middle of a line
            continue
        for name, value in record.items():
            if name.startswith("loss_") and math.isfinite(value):
                losses[name][record["iteration"]] = value
    return losses


def _chart(x: np.ndarray, y: np.ndarray, right: float, top: float) -> Chart:
    points = [
        f"{across:.3g},{down:.3g}" for across, down in zip(100 * x / right, 100 - 100 * y / top, strict=True)
    ]
    # Repeating the last point makes a line of one point show, as a dot.
    return Chart(" ".join([*points, points[-1]]), right, top)
