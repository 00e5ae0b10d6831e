"""The outcome of an evaluation, and its forms for the terminal and for JSON."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from tabulate import tabulate

from casd.data.dataset import Metric
from casd.errors import listing


@dataclass(frozen=True)
class ClassResult:
    name: str
    images: int  # that have its tag
    objects: int = 0  # not counting difficult ones
    metrics: dict[str, float] = field(default_factory=dict)  # in percent; only those that it has data for
    errors: dict[str, int] = field(default_factory=dict)  # see breakdown.py
    precision: list[float] = field(default_factory=list)  # at IoU 0.5 and recall 0, 0.01, ... 1


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]  # means over the classes, in percent; NaN if no class has data
    classes: list[ClassResult]  # in the data set's order
    metric: Metric | None  # None where there are only tags
    incomplete: int = 0  # images with a tag that has no box, which only TagAP includes
    model_labelled: int = 0  # images whose boxes to score against are a detector's
    trained_on: int | None = None  # how many of the images the run trained on, where that is known

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures must know."""
        notes = []
        if self.model_labelled:
            notes.append(
                f"On {self.model_labelled} of these photos the boxes are model-labelled. "
                "There the figures show agreement with a detector, not accuracy."
            )
        if self.trained_on is not None:
            flattery = ", so the figures are too high for new photos" if self.trained_on else ""
            notes.append(f"The run trained on {self.trained_on or 'none'} of these photos{flattery}.")
        if self.incomplete:
            notes.append(f"Photos left out of the box figures, having a tag with no box: {self.incomplete}.")
        return notes

    @property
    def left_out(self) -> list[str]:
        """The classes with no object (no tagged image, where there are only tags), which no mean includes."""
        return [
            result.name for result in self.classes if not (result.objects if self.metric else result.images)
        ]

    @property
    def errors(self) -> dict[str, int]:
        """The error breakdown, summed over the classes."""
        counted = [result.errors for result in self.classes if result.errors]
        return {kind: sum(errors[kind] for errors in counted) for kind in counted[0]} if counted else {}

    def table(self) -> str:
        """The figures for each class, then its errors, for a terminal."""
        scored = [result for result in self.classes if result.metrics]
        rows = [(result.name, result.metrics) for result in scored] + [("mean", self.metrics)]
        cells = [
            [name, *(f"{row[key]:.1f}" if key in row else "-" for key in self.metrics)] for name, row in rows
        ]
        parts = [_tabulate(list(self.metrics), cells)]
        if self.errors:
            counts = [[each.name, each.objects, *each.errors.values()] for each in scored if each.errors]
            counts.append(["all", sum(each.objects for each in scored), *self.errors.values()])
            caption = (
                "The top detections of each class, as many as it has objects, and the objects never found:"
            )
            parts.append(f"{caption}\n{_tabulate(['objects', *self.errors], counts)}")
        if self.left_out:
            lacking = "object" if self.metric else "tagged image"
            parts.append(f"Left out of the mean, having no {lacking}: {listing(self.left_out, limit=200)}")
        return "\n\n".join([*parts, *self.notes])

    def as_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        metrics = {key: None if math.isnan(value) else value for key, value in self.metrics.items()}
        return asdict(self) | {"metrics": metrics, "left_out": self.left_out}


def _tabulate(columns: list[str], rows: list[list[Any]]) -> str:
    # Unparsed, so that a class named 007 keeps its name.
    return tabulate(
        rows, ["class", *columns], disable_numparse=True, colalign=["left"] + ["right"] * len(columns)
    )
