"""Holding a run folder: one run at a time, and nothing replaced that a run did not write."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from casd.engine import checkpoints
from casd.errors import InputError
from casd.files import OutputFolder, is_draft
from casd.own_outputs import REPORT_FILE, RESULTS_FILE, open_results_folder

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
LOCK_FILE = ".lock"
LOG_FILE = "log.txt"
METRICS_FILE = "metrics.json"

_LOG_LINE = r"\[\d\d/\d\d [\d:]{8} casd\.[\w.]+\]"

# Patterns for all that a run writes, but for its config and its scores on test sets.
RUN_FILES = (
    *(LOG_FILE, METRICS_FILE, REPORT_FILE, RESULTS_FILE),
    *(checkpoints.FINAL, checkpoints.POINTER, f"model_{'[0-9]' * 7}.pth", "hints.pth", "context.pth"),
)


@contextmanager
def claim(path: Path, resume: bool) -> Iterator[None]:
    if holds_model(path) and not resume:
        raise InputError(
            f"{path} already holds a run. Add --resume to go on with it, or give another folder."
        )
    folder = open_run_folder(path)
    if folder.foreign([checkpoints.POINTER]) and _points_at_own_checkpoint(folder):
        folder.adopt([checkpoints.POINTER])  # editing it is how to go back to an earlier checkpoint
    names = [file.relative_to(path).as_posix() for pattern in RUN_FILES for file in path.glob(pattern)]
    if not (resume and CONFIG_FILE in folder.written()):  # editing it is how settings are changed
        names.append(CONFIG_FILE)
    if (path / LOCK_FILE).exists() and (path / LOCK_FILE).stat().st_size:  # a lock is empty
        names.append(LOCK_FILE)
    folder.check(names)
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path / LOCK_FILE).acquire(timeout=2)
    except Timeout:
        raise InputError(f"Another run is writing to {path}.") from None
    with held, folder.appending(METRICS_FILE):
        for leftover in path.iterdir():
            if is_draft(leftover.name):
                leftover.unlink(missing_ok=True)
        yield


def _points_at_own_checkpoint(folder: OutputFolder) -> bool:
    latest = checkpoints.latest(folder.path)
    return latest is not None and latest.name in folder.written()


def holds_model(path: Path) -> bool:
    return any((path / name).is_file() for name in (checkpoints.POINTER, checkpoints.FINAL))


def holds_run(path: Path) -> bool:
    """Whether a run wrote here, even if its checkpoints have been moved away."""
    return holds_model(path) or (
        METRICS_FILE in OutputFolder(path).written() and (path / METRICS_FILE).exists()
    )


def save_config(path: Path, text: str) -> None:
    """Write the run's settings, unless the user has edited the file."""
    folder = OutputFolder(path)
    if folder.foreign([CONFIG_FILE]):
        logger.warning(f"{path / CONFIG_FILE} was edited, and stays so. {LOG_FILE} has the settings in use.")
    else:
        folder.write_text(CONFIG_FILE, text)


def open_run_folder(path: Path) -> OutputFolder:
    """The folder, in which a format 1 run counts as the product's own."""
    folder = open_results_folder(path)
    if LOG_FILE in folder.written():
        return folder
    log = (path / LOG_FILE).read_text("utf-8", "replace") if (path / LOG_FILE).is_file() else ""
    if (config := _format_1_config(path, log)) is not None:
        tensors = [file.name for name in ("model_*.pth", "hints.pth") for file in path.glob(name)]
        if ours := [name for name in tensors if _is_checkpoint(path / name)]:
            folder.adopt([*ours, checkpoints.POINTER])
        folder.vouch_for(CONFIG_FILE, config.encode())
        folder.adopt([METRICS_FILE, LOG_FILE], grows=True)
    elif re.match(_LOG_LINE, log):  # --eval-only leaves a log and no run
        folder.adopt([LOG_FILE], grows=True)
    return folder


def _format_1_config(path: Path, log: str) -> str | None:
    """The config that a format 1 run last wrote here, or None if there is no such run.

    The run is known by its checkpoint or, if it was stopped before the first, by its log.
    """
    if configs := re.findall(rf"\nConfig:\n(.*?)\n{_LOG_LINE} Data:\n", log, re.DOTALL):
        return configs[-1]
    with suppress(InputError):
        if holds_model(path):
            return checkpoints.read(path)["config"]
    return None


def _is_checkpoint(file: Path) -> bool:
    with suppress(InputError):
        return bool(checkpoints.read_tensors(file))
    return False
