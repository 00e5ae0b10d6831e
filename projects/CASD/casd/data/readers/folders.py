"""A folder for each class."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from casd.cache import content_key
from casd.data.readers.cells import tags_in
from casd.data.readers.entries import Annotations, Entry, Label, Request, class_name
from casd.data.readers.splits import split_named, splits_of_paths
from casd.errors import InputError, listing

_NOT_CLASSES = {"images", "image", "img", "imgs", "photos", "pictures", "jpegimages", "dcim", "data"}
_ALBUM = re.compile(r"(19|20)\d\d([-_.]\d\d){1,2}|\d{3}[A-Z_]{5}")  # a date, or a camera's 100CANON


def read_class_folders(root: Path, names: Sequence[str], request: Request) -> Annotations:
    """Tag each image named below `root` with its folder. Those above the class folders have no tag."""
    below_class = [name.partition("/")[2] for name in names]  # cat/train/a.jpg
    splits = splits_of_paths(below_class)
    if len(set(splits)) < 2:
        splits = [None] * len(names)
    folders = [name.split("/")[:-1] for name in names]
    level = request.class_level or 1
    entries = [
        Entry([name], _labels(path[level - 1 : level], request.tag_separator), split=split, path=root / name)
        for name, path, split in zip(names, folders, splits, strict=True)
    ]
    if doubt := _doubt(folders, request):
        if not request.untagged_ok:
            raise InputError(f"{root}: {doubt}")
        return Annotations(root, [Entry([name], path=root / name) for name in names])
    _join_copies(entries)
    return Annotations(root, entries, may_be_answers=True)


def _labels(folders: list[str], separator: str) -> list[Label]:
    return [Label(tag) for name in folders for tag in (tags_in(name, separator) if separator else [name])]


def has_class_folders(names: Sequence[str]) -> bool:
    folders = {class_name(name.split("/")[-2]) for name in names if "/" in name}
    return len({folder for folder in folders - _NOT_CLASSES if not split_named(folder)}) > 1


def _doubt(folders: list[list[str]], request: Request) -> str | None:
    """Why the folders cannot be taken for classes."""
    level = request.class_level or 1
    tops = {path[level - 1] for path in folders if len(path) >= level}
    kept = set(map(class_name, request.keep_classes))
    containers = {top for top in tops if class_name(top) in _NOT_CLASSES - kept}
    only_splits = all(map(split_named, tops)) and len(tops) > 1
    only_albums = all(_ALBUM.fullmatch(top) and class_name(top) not in kept for top in tops)
    if not tops or (not request.class_level and (containers == tops or only_splits)):
        return (
            f"found {len(folders)} images but no tags. Add a table with the columns image and tags, a folder "
            "for each class, COCO JSON, VOC XML or YOLO labels with their class names."
        )
    joined = sorted(
        top for top in tops if " " in top and set(top.split()) <= tops and class_name(top) not in kept
    )
    if joined and not request.tag_separator:  # as Roboflow names the folder of photos with several tags
        return (
            f"the folder {joined[0]!r} may be one class or several. Give --tag-separator space for several, "
            "or --tag-separator none for one."
        )
    if request.class_level:
        return None
    if containers or only_albums:
        return (
            f"{min(containers or tops)} does not sound like a class, so {listing(sorted(tops), 4)} may not "
            "be class folders. If they are, give --class-level 1."
        )
    inner = {path[1] for path in folders if len(path) > 1 and path[1] != path[0] and not split_named(path[1])}
    inner = {name for name in inner if class_name(name) not in _NOT_CLASSES}
    if len(inner) > 1 and not any(len(path) == 1 for path in folders):
        return (
            f"the classes may be {listing(sorted(tops), 4)} (give --class-level 1) or "
            f"{listing(sorted(inner), 4)} (give --class-level 2)."
        )
    return None


def _join_copies(entries: list[Entry]) -> None:
    """Point the copies of a photo that lies in several class folders at one file, which gets all the tags."""
    by_size, by_content = defaultdict(list), defaultdict(list)
    for entry in entries:
        with suppress(OSError):  # an unreadable file is reported with the others
            by_size[entry.path and entry.path.stat().st_size, entry.split].append(entry)
    for alike in filter(_differ_in_tags, by_size.values()):
        for entry in alike:
            with suppress(OSError):
                by_content[entry.path and content_key(entry.path), entry.split].append(entry)
    for first, *copies in filter(_differ_in_tags, by_content.values()):
        for copy in copies:
            copy.path = first.path


def _differ_in_tags(entries: list[Entry]) -> bool:
    return any(entry.labels != entries[0].labels for entry in entries)
