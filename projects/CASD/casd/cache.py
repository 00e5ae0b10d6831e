"""Arrays on disk, found by the content of the image that they came from. Runs may share them."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from casd.files import draft_beside, is_draft

# The cache has no ledger, as many runs write to it at once. Its entries are known by their exact names.
ENTRY = r"[0-9a-f]{32}\.npy"
FEATURE_FOLDER = r"[0-9a-f]{16}-\d+/\d+-\d+(-flipped)?"
SPARE_DISK = 2e9  # bytes left free for checkpoints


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
    except OSError, ValueError, EOFError:
        return None


def save_array(path: Path, array: np.ndarray) -> None:
    if not re.fullmatch(ENTRY, path.name):
        raise ValueError(f"{path} is not the name of a cache entry")
    # A full or read-only cache costs time, never the run.
    with suppress(OSError), draft_beside(path) as draft:
        np.save(draft, array)
        draft.replace(path)


def pack_arrays(fields: Mapping[str, np.ndarray]) -> np.ndarray:
    """Several arrays as one record, which a single entry can hold."""
    record = np.empty(1, [(name, values.dtype, values.shape) for name, values in fields.items()])
    for name, values in fields.items():
        record[name] = values
    return record


def feature_entries() -> Iterator[Path]:
    """Every run's cached features, whole or half written: the only files that may be deleted to make room."""
    root = cache_folder() / "features"
    for folder in root.glob("*/*"):
        if re.fullmatch(FEATURE_FOLDER, folder.relative_to(root).as_posix()):
            yield from (
                path for path in folder.glob("*") if re.fullmatch(ENTRY, path.name) or is_draft(path.name)
            )


class CacheRoom:
    """The feature entries that one run may write, within a budget that all runs share."""

    def __init__(self, budget_gb: float) -> None:
        self.budget = budget_gb * 1e9
        self.reserved: dict[str, int] = {}  # bytes, by path

    def __contains__(self, entry: Path) -> bool:
        return str(entry) in self.reserved

    def capacity(self) -> float:
        """The budget in bytes, or as much of it as the disk has."""
        return self._capacity(_stored_sizes()) if self.budget else 0

    def reserve(self, sizes: Iterable[tuple[Path, int]]) -> None:
        """Claim room for as many of these as fit, deleting the oldest entries of other runs to make it."""
        if not self.budget:
            return
        stored = _stored_sizes()
        room = self._capacity(stored) - sum(self.reserved.values())
        for entry, size in sizes:
            if entry not in self and size <= room:
                self.reserved[str(entry)] = size
                room -= size
        for path, size in stored.items():
            if path not in self.reserved:
                room -= size
                if room < 0:
                    with suppress(OSError):
                        Path(path).unlink()

    def _capacity(self, stored: Mapping[str, int]) -> float:
        nearest = next(folder for folder in (cache_folder() / "features").parents if folder.exists())
        return max(0, min(self.budget, sum(stored.values()) + shutil.disk_usage(nearest).free - SPARE_DISK))


def _stored_sizes() -> dict[str, int]:
    """Every run's feature entries and their bytes, newest first."""
    found = []
    for path in feature_entries():
        with suppress(FileNotFoundError):  # another run may be at work
            status = path.stat()
            found.append((status.st_mtime, str(path), status.st_size))
    return {entry: size for _, entry, size in sorted(found, reverse=True)}
