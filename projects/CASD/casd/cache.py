"""Arrays on disk, found by the content of the image that they came from. Runs may share them."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from casd.files import draft_beside, is_draft

# The cache has no ledger, as many runs write to it at once. Its entries are known by their exact names.
ENTRY = r"[0-9a-f]{32}\.npy"
FEATURE_FOLDER = r"[0-9a-f]{16}-\d+/\d+-\d+(-flipped)?"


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
