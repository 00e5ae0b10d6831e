"""Holding a run folder, so that a run overwrites nothing by accident."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from casd.engine import checkpoints
from casd.errors import InputError, listing

CONFIG_FILE = "config.yaml"
LOG_FILE = "log.txt"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
RESULTS_FILE = "results.json"


@contextmanager
def claim(folder: Path, resume: bool) -> Iterator[None]:
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a folder.")
    if checkpoints.latest(folder):
        if not resume:
            raise InputError(
                f"{folder} already holds a run. Add --resume to go on with it, or give another folder."
            )
    elif not (folder / LOG_FILE).exists():  # which a run writes first
        names = CONFIG_FILE, METRICS_FILE, REPORT_FILE, RESULTS_FILE
        if taken := [name for name in names if (folder / name).exists()]:
            raise InputError(f"A run would replace {listing(taken)} in {folder}. Give another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=2)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}.") from None
    with held:
        for leftover in folder.glob(".*.partial"):
            leftover.unlink(missing_ok=True)
        yield
