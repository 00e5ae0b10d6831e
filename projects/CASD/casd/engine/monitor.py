"""What a run records as it trains: scalars, pictures of its picks, and whether it has diverged."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from detectron2.utils import comm
from detectron2.utils.events import (
    CommonMetricPrinter,
    EventStorage,
    EventWriter,
    JSONWriter,
    TensorboardXWriter,
)
from torch import Tensor

from casd.data.records import Record
from casd.data.views import photo_of
from casd.engine.run_folder import METRICS_FILE
from casd.errors import Failure, listing
from casd.files import write_text
from casd.modeling.detector import Detector
from casd.reporting.pictures import draw


class Monitor:
    """Keeps each step's losses on the device until `flush`, so that no step waits for it."""

    def __init__(self, folder: Path, classes: list[str], steps: range, storage: EventStorage) -> None:
        self.classes = classes
        self.storage = storage
        self.pending: list[tuple[int, list[str], Tensor]] = []  # step, images, scalars
        self.names: list[str] = []
        self.writers: list[EventWriter] = []
        if comm.is_main_process():
            _forget_from(folder / METRICS_FILE, steps.start)
            self.writers = [
                CommonMetricPrinter(steps.stop),
                JSONWriter(str(folder / METRICS_FILE)),
                TensorboardXWriter(str(folder), purge_step=steps.start),
            ]

    def record(self, step: int, records: Sequence[Record], losses: dict[str, Tensor]) -> None:
        self.names = list(losses)
        values = torch.stack(list(losses.values())).detach()
        self.pending.append((step, [record["photo"].name for record in records], values))

    def flush(self) -> None:
        """Write the mean of the scalars since the last call. Raises if one of them is not finite."""
        if self.pending:
            values = torch.stack([values for _, _, values in self.pending]).cpu().numpy()
            mine = [(step, images, row) for (step, images, _), row in zip(self.pending, values, strict=True)]
            self.pending = []
            passes = [one for part in comm.all_gather(mine) for one in part]
            if diverged := [(step, images) for step, images, row in passes if not np.isfinite(row).all()]:
                first = min(step for step, _ in diverged)
                names = [name for step, images in diverged if step == first for name in images]
                raise Failure(
                    f"The loss is not finite at step {first}, on {listing(names)}. "
                    "The last checkpoint is from before it; try a lower SOLVER.BASE_LR."
                )
            means = np.average([row for *_, row in passes], 0, [len(images) for _, images, _ in passes])
            scalars = dict(zip(self.names, means.tolist(), strict=True))
            self.storage.put_scalars(total_loss=sum(scalars.values()), **scalars, smoothing_hint=False)
        for writer in self.writers:
            writer.write()

    def draw_picks(self, model: Detector) -> None:
        """Show what each branch took for the objects of one photo in the last pass."""
        for k, (image, picks) in enumerate(model.last_picks(), 1):
            photo = photo_of(image)
            picks = replace(picks, boxes=picks.boxes * (photo.width / image.width))
            picture = np.array(draw(photo, picks, self.classes))
            self.storage.put_image(f"picks/branch_{k}", picture.transpose(2, 0, 1))

    def close(self) -> None:
        for writer in self.writers:
            writer.close()


def _forget_from(path: Path, step: int) -> None:
    """Drop what a killed run logged after its checkpoint, a half-written line included."""
    lines = path.read_text().splitlines(keepends=True) if path.is_file() else []
    write_text(path, "".join(line for line in lines if line.endswith("\n") and _is_before(line, step)))


def _is_before(line: str, step: int) -> bool:
    try:
        return json.loads(line)["iteration"] < step
    except ValueError, TypeError, KeyError:  # someone else's line
        return True
