"""Listing the files below a folder, and telling the user's from those that the product wrote."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from casd.files import LEDGER
from casd.own_outputs import DETECTIONS_FILE, outputs_in

_REVIEW_FILES = ("review/least_certain.csv", "review/model_labels.json")  # every export has one
_EXPORT_PHOTOS = ("images/", "JPEGImages/")


class Walk(NamedTuple):
    files: list[str]  # relative names, in order
    written_to: list[str]  # the folders that were a command's `--out`: "" or "a/b/"


def walk(folder: Path, depth: int = 32) -> Walk:
    """Hidden files are left out. Links are followed unless they loop."""
    found = Walk([], [])

    def visit(prefix: str, ancestors: tuple[Path, ...]) -> None:
        real = (folder / prefix).resolve()
        if len(ancestors) > depth or real in ancestors or not os.access(real, os.R_OK | os.X_OK):
            return
        entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        if any(entry.name in (LEDGER, DETECTIONS_FILE) for entry in entries):
            found.written_to.append(prefix)
        for entry in entries:
            if _is_hidden(entry.name):
                continue
            # The entry's own is_dir raises on a link that may not be followed.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                visit(f"{prefix}{entry.name}/", (*ancestors, real))
            else:
                found.files.append(prefix + entry.name)

    visit("", ())
    return found


def own_outputs_aside(folder: Path, found: Walk, is_photo: Callable[[str], bool]) -> list[str]:
    """The files without runs and predictions, and without exports unless those hold the only photos."""

    def written(exports: bool) -> set[str]:
        return {prefix + name for prefix in found.written_to for name in outputs_in(folder / prefix, exports)}

    exports = {
        name.removesuffix(mark)
        for name in found.files
        if name.endswith(_REVIEW_FILES)
        for mark in _REVIEW_FILES
        if f"/{name}".endswith(f"/{mark}")
    }
    reviews, results = tuple(f"{prefix}review/" for prefix in exports), written(exports=False)
    files = [name for name in found.files if name not in results and not name.startswith(reviews)]
    if not exports:
        return files
    # An export may share its folder with the photos that it was made from. Format 1's have no ledger.
    unlisted = tuple(prefix for prefix in exports if prefix and prefix not in found.written_to)
    exported = written(exports=True)
    rest = [name for name in files if name not in exported and not name.startswith(unlisted)]
    added_to_export = tuple(prefix + photos for prefix in exports for photos in _EXPORT_PHOTOS)
    return rest if any(is_photo(name) and not name.startswith(added_to_export) for name in rest) else files


def _is_hidden(name: str) -> bool:
    """Whether a file or folder is one that systems leave among photos, such as `._a.jpg`."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
