"""Finding the image files that an annotation file names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from casd.data.images import absolute, files_below, is_image
from casd.errors import InputError, listing

_NEIGHBOUR_DEPTH = 3  # enough for ../images/train/cat/a.jpg; the parent may be a whole home folder


def locate(
    spellings: Sequence[Sequence[str]], source: Path, home: Path, images: Path | None
) -> list[tuple[str, Path]]:
    """A safe name and the file for each image that `source` lists under one or more names, best first.

    The search widens only while no image at all is found, so a missing photo is never replaced by its
    namesake in another data set.
    """
    if not spellings:
        return []
    listed = [[name.strip().replace("\\", "/") for name in names] for names in spellings]
    folders = [_Folder(images)] if images else [_Folder(home), _Folder(home.parent, _NEIGHBOUR_DEPTH)]
    for folder in folders:
        for shortened in _without_shared_folders(listed):
            matches = [next(filter(None, map(folder.matches, names)), []) for names in shortened]
            if any(matches):
                return _one_each(listed, matches, source, folder.root)
    return _one_each(listed, [[] for _ in listed], source, images or home)


def _one_each(
    listed: list[list[str]], matches: list[list[tuple[str, Path]]], source: Path, root: Path
) -> list[tuple[str, Path]]:
    advice = "Name the folder that holds the images with --images DIR"
    if missing := [names[0] for names, found in zip(listed, matches, strict=True) if not found]:
        raise InputError(
            f"{source}: {len(missing)} of {len(listed)} images are missing from {root}: {listing(missing)}. "
            f"{advice}, or take these off the list."
        )
    for names, found in zip(listed, matches, strict=True):
        if len(found) > 1:
            files = listing([path for _, path in found])
            raise InputError(f"{source}: {names[0]} matches several files: {files}. {advice}.")
    return [found[0] for found in matches]


def _without_shared_folders(listed: list[list[str]]) -> Iterator[list[list[str]]]:
    """The names, then with ever fewer of the folders that all start with, which may be another machine's."""
    yield listed
    shared = os.path.commonprefix([names[0].split("/")[:-1] for names in listed])  # noqa: RUF071 - of lists
    for count in range(1, len(shared) + 1):
        yield [[names[0].split("/", count)[-1]] for names in listed]


class _Folder:
    def __init__(self, root: Path, depth: int = 32) -> None:
        self.root, self.depth = absolute(root), depth

    def matches(self, name: str) -> list[tuple[str, Path]]:
        """The file at this path, or else those whose paths end like it, whatever their case and suffix."""
        name = os.path.normpath(name)
        path = os.path.normpath(f"{self.root}/{name}" if name[0] != "/" else name)
        if os.path.isfile(path):  # noqa: PTH113 - pathlib raises on a name that is too long
            return [("/".join(part for part in name.split("/") if part not in ("", "..")), Path(path))]
        found = self._by_ending.get(_key(name), [])
        beside = [file for file in found if file.count("/") == name.count("/")]
        same_case = [file for file in found if f"/{file}".endswith(f"/{name}")]
        parts = name.count("/") + 1
        return [
            ("/".join(file.split("/")[-parts:]), self.root / file) for file in beside or same_case or found
        ]

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in filter(is_image, files_below(self.root, self.depth)):
            ending = _key(file)
            while ending:
                index[ending].append(file)
                index[ending.rpartition(".")[0]].append(file)
                ending = ending.partition("/")[2]
        return index


def _key(name: str) -> str:
    """Windows ignores case; macOS stores accents apart from their letters, and uses unusual spaces."""
    return unicodedata.normalize("NFKC", name).lower()
