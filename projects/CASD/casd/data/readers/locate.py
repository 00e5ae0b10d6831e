"""Finding the image files that an annotation file names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from casd.data.images import absolute, files_below, is_image
from casd.data.readers.entries import Annotations, Request
from casd.data.readers.splits import split_mentioned, split_named, split_of_path
from casd.data.readers.text import refuse_undecoded
from casd.errors import InputError, listing

_NEIGHBOUR_DEPTH = 3  # enough for ../images/train/cat/a.jpg; the parent may be a whole home folder
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")  # which Label Studio puts before a file's name
_ADVICE = "Name the folder that holds the images with --images DIR"

Match = tuple[str, Path]  # a safe name, and the file


def locate(annotations: Annotations, request: Request) -> None:
    """Give each entry that lacks them its file and one safe name.

    The search widens only while no image at all is found, so a missing photo is never replaced by its
    namesake in another data set.
    """
    entries = [entry for entry in annotations.entries if entry.path is None]
    if not entries:
        return
    listed = [[local for name in entry.names for local in _local_names(name)] for entry in entries]
    known = _KnownPhotos(Path("/"), lambda: (str(path)[1:] for path in request.known_photos))
    advice = "Export the images with the boxes" if request.known_photos else _ADVICE
    folders = _folders(annotations, request, known)
    for folder in folders:
        if any(matches := _search(listed, folder)):
            break
    else:
        folder = folders[0]

    missing = [k for k, found in enumerate(matches) if not found]
    if missing and request.known_photos:
        for k, found in zip(missing, _search([listed[k] for k in missing], known), strict=True):
            matches[k] = found
    if lost := [listed[k][0] for k in missing if not matches[k]]:
        refuse_undecoded(annotations.source, lost)
        raise InputError(
            f"{annotations.source}: {len(lost)} of {len(listed)} images are missing from "
            f"{(folders[0] if folder is known else folder).root}: {listing(lost)}. "
            f"{advice}, or take these off the list."
        )
    known_photos = set(request.known_photos)
    for entry, found in zip(entries, matches, strict=True):
        if len(found) > 1:
            in_split = [(name, path) for name, path in found if _lies_in(entry.split, path, folder.root)]
            found = [match for match in found if match[1] in known_photos] or in_split or found
        if len(found) > 1:
            files = listing([path for _, path in found])
            raise InputError(
                f"{annotations.source}: {entry.names[0]} matches several files: {files}. {advice}."
            )
        entry.names, entry.path = [found[0][0]], found[0][1]


def _lies_in(split: str | None, path: Path, root: Path) -> bool:
    return split is not None and split_of_path(str(path).removeprefix(str(root))) == split


def _local_names(written: str) -> list[str]:
    """The name on this machine, of what may be a URL or a path in Label Studio's store."""
    name = written.strip().replace("\\", "/")
    if "/" not in name:
        return [name]
    if upload := re.search(r"(?:^|/)upload/\d+/([^/?]+)$", name):
        stored = unquote(upload[1])
        prefix = _UPLOAD_PREFIX.match(stored)
        return [name, stored, stored[prefix.end() if prefix else 0 :]]
    if url := re.match(r".*/local-files/?\?d=([^&]+)|\w+://[^/]*/([^?#]+)", name):
        return [unquote(url[1] or url[2])]
    return [name]


def _folders(annotations: Annotations, request: Request, known: _Folder) -> list[_Folder]:
    """Where to look, in turn."""
    if given := request.images or annotations.images:
        return [_Folder.below(given)]
    home, source = annotations.home, Path(annotations.source)
    in_name = None if source.is_dir() else split_mentioned(source.name)
    beside = _Folder.below(home, split=in_name)
    next_door = _Folder.below(home.parent, _NEIGHBOUR_DEPTH, in_name or split_named(home.name), source)
    if re.search("annot|label|xml", home.name.lower()):
        images = home.parent / "images"
        usual = [images / source.stem.partition("_")[2], images]  # CVAT: instances_NAME.json, images/NAME
        return [beside, *(_Folder.below(folder, split=in_name) for folder in usual), next_door, known]
    return [beside, known, next_door]


def _search(listed: list[list[str]], folder: _Folder) -> list[list[Match]]:
    for shortened, split in _shortenings(listed):
        matches = [
            next(filter(None, (folder.matches(name, split) for name in names)), []) for names in shortened
        ]
        if any(matches):
            break
    return matches


def _shortenings(listed: list[list[str]]) -> Iterator[tuple[list[list[str]], str | None]]:
    """The names, then with ever fewer of the folders that all start with, which may be another machine's.

    Each comes with the split that its lost folders named.
    """
    yield listed, None
    shared = os.path.commonprefix([names[0].split("/")[:-1] for names in listed])  # noqa: RUF071 - of lists
    for count in range(1, len(shared) + 1):
        split = next(filter(None, map(split_named, shared[-2:])), None)
        yield [[names[0].split("/", count)[-1]] for names in listed], split
    files = [names[0].rpartition("/")[2] for names in listed]
    are_dates = all(re.match(r"(19|20)\d\d[01]\d[0-3]\d", file) for file in files)
    if all(map(_UPLOAD_PREFIX.match, files)) and not are_dates:
        yield [[unquote(_UPLOAD_PREFIX.sub("", file, 1))] for file in files], None


class _Folder:
    def __init__(self, root: Path, files: Callable[[], Iterable[str]]) -> None:
        self.root, self.files = root, files

    @classmethod
    def below(
        cls, root: Path, depth: int = 32, split: str | None = None, lodger: Path | None = None
    ) -> _Folder:
        """The images that a list for `split` can mean. `lodger` is a list from one of the root's folders."""
        root = absolute(root)

        def files() -> list[str]:
            names = list(files_below(root, depth))
            images = list(filter(is_image, names))
            in_own_folder = lodger is not None and split_named(lodger.parent.name)
            if split and (in_own_folder or split in map(split_of_path, images)):
                images = [name for name in images if split_of_path(name) in (None, split)]
            # A folder with a list of the same name is another data set.
            others = (
                name.removesuffix(lodger.name)
                for name in names
                if lodger and name.endswith(f"/{lodger.name}")
            )
            taken = tuple(others)
            return [name for name in images if not name.startswith(taken)]

        return cls(root, files)

    def matches(self, name: str, split: str | None = None) -> list[Match]:
        """The file at this path, or else those whose paths end like it, whatever their case and suffix."""
        name = os.path.normpath(name)
        path = os.path.normpath(f"{self.root}/{name}" if name[0] != "/" else name)
        if os.path.isfile(path):  # noqa: PTH113 - pathlib raises on a name that is too long
            return [("/".join(part for part in name.split("/") if part not in ("", "..")), Path(path))]
        found = self._by_ending.get(_key(name)) or self._by_upload_name.get(_key(name), [])
        if split:
            found = [file for file in found if split_of_path(file) in (None, split)]
        beside = [file for file in found if file.count("/") == name.count("/")]
        same_case = [file for file in found if f"/{file}".endswith(f"/{name}")]
        parts = name.count("/") + 1
        return [
            ("/".join(file.split("/")[-parts:]), self.root / file) for file in beside or same_case or found
        ]

    @cached_property
    def _images(self) -> list[str]:
        return list(self.files())

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in self._images:
            ending = _key(file)
            while ending:
                index[ending].append(file)
                index[ending.rpartition(".")[0]].append(file)
                ending = ending.partition("/")[2]
        return index

    @cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        """An upload to Label Studio turns `a (1).jpg` into `a_1.jpg`."""
        index = defaultdict(list)
        for file in self._images:
            uploaded = re.sub(r"[^-\w.]", "", _key(file).rpartition("/")[2].replace(" ", "_"))
            index[uploaded].append(file)
            index[uploaded.rpartition(".")[0]].append(file)
        return index


class _KnownPhotos(_Folder):
    def matches(self, name: str, split: str | None = None) -> list[Match]:
        exported = self._by_export_name.get(
            _key(name).rpartition(".")[0] if is_image(name) else _key(name), []
        )
        return super().matches(name, split) or [(name, self.root / file) for file in exported]

    @cached_property
    def _by_export_name(self) -> dict[str, list[str]]:
        """Our own exports turn `cat/a.heic` into `cat_a.jpg` or `cat/a.heic.jpg`."""
        index: dict[str, list[str]] = defaultdict(list)
        for ending, files in self._by_ending.items():
            for name in {ending, re.sub(r"[^\w.-]+", "_", ending)}:
                index[name] += files
        return index


def _key(name: str) -> str:
    """Windows ignores case; macOS stores accents apart from their letters, and uses unusual spaces."""
    return unicodedata.normalize("NFKC", name).lower()
