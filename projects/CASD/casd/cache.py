"""Arrays on disk, found by the content of the image that they came from. Runs may share them."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from casd.files import atomic_write


def cache_folder() -> Path:
    return Path(os.environ.get("CASD_CACHE") or user_cache_path("casd")).expanduser()


def content_key(path: Path) -> str:
    status = path.stat()
    return _digest(path, status.st_size, status.st_ctime_ns)


@cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def load_array(path: Path) -> np.ndarray | None:
    """The entry, memory-mapped, or None if it is missing or cut short."""
    try:
        return np.load(path, mmap_mode="c")
    except (OSError, ValueError, EOFError):
        return None


def save_array(path: Path, array: np.ndarray) -> None:
    # A full or read-only cache costs time, never the run.
    with suppress(OSError), atomic_write(path) as file:
        np.save(file, array)
