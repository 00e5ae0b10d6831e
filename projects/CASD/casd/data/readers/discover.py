"""Choosing the reader for a file, and the files to read in a folder."""

import logging
from pathlib import Path

from casd.data.images import files_below
from casd.data.readers.cvat import read_cvat
from casd.data.readers.entries import Annotations, Request
from casd.data.readers.folders import read_class_folders
from casd.data.readers.json_files import read_json, read_json_sidecars
from casd.data.readers.recognise import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    YAML_SUFFIXES,
    Contents,
    Kind,
    is_yolo_index,
)
from casd.data.readers.splits import pick, split_folders, split_mentioned, splits_of_paths
from casd.data.readers.table import read_table_file
from casd.data.readers.text import parsing, read_xml
from casd.data.readers.voc import read_split_list, read_voc, split_list
from casd.data.readers.yolo import is_class_list, is_label_file, label_file, read_yolo, read_yolo_folder
from casd.errors import InputError, listing
from casd.files import OutputFolder

logger = logging.getLogger(__name__)

_EXPORT_INDEX, _EXPORT_INDEX_COPY = "annotations.json", "annotations/instances_default.json"


def read_file(path: Path, request: Request) -> Annotations:
    suffix = path.suffix.lower()
    if suffix == ".txt" and path.parent.parent.name == "ImageSets":
        return read_split_list(path, request)
    if is_class_list(path.name):
        folder = path.parent.parent if path.parent.name == "labels" else path.parent
        if Contents(folder, list(files_below(folder)), request).kind(path.name):
            return read_yolo_folder(folder, [path], request)
    if suffix in (*TABLE_SUFFIXES, ".txt"):
        return read_table_file(path, request)
    if suffix in JSON_SUFFIXES:
        return read_json(path, request)
    if suffix in YAML_SUFFIXES:
        return read_yolo(path, request)
    if suffix == ".xml":
        if (root := read_xml(path, request.encoding)).tag != "annotations":
            return read_voc(path, [path], request)
        with parsing(path, "CVAT XML"):
            return read_cvat(path, root)
    raise InputError(
        f"{path}: not a folder, a CSV, TSV or .xlsx table, JSON, XML, or YOLO's data.yaml or classes.txt. "
        "Save another spreadsheet as .xlsx or CSV, and unpack an archive."
    )


def read_folder(folder: Path, request: Request) -> list[Annotations]:
    """The annotations of the wanted split: several where it is `all`."""
    contents = Contents(folder, list(files_below(folder)), request)
    found = {} if request.class_level else contents.nearest_annotations()
    if not found and not request.class_level:
        if yolo := _part_of_yolo_data(contents):
            return [yolo]
        if unread := contents.unread():
            raise InputError(
                f"{folder}: {listing(unread, 3)} may hold annotations, but not in a form that is certain. "
                "Give that file as DATA to learn more (YOLO labels need a data.yaml or classes.txt), or "
                "give --class-level 1 to read the folders' names instead."
            )
    if list(found) == [_EXPORT_INDEX] and _only_the_copy_was_changed(folder):
        return [read_file(folder / _EXPORT_INDEX_COPY, request)]
    if all("/" in name for name in found):
        if found and (voc_list := split_list(folder, request.split)):
            return [read_split_list(voc_list, request)]
        if len(
            devkits := sorted(path.parent for path in folder.glob("*/ImageSets"))
        ) > 1 and not split_folders(path.name for path in devkits):
            raise InputError(f"{folder}: holds several data sets; name the one to read: {listing(devkits)}")
        if inner := _inner_folders(contents, list(found)):
            return [part for name in inner for part in read_folder(folder / name, request)]
    return _read_found(contents, found) if found else [read_class_folders(folder, contents.photos, request)]


def _only_the_copy_was_changed(folder: Path) -> bool:
    """As when CVAT's corrections are unpacked over our COCO export."""
    return OutputFolder(folder).foreign([_EXPORT_INDEX, _EXPORT_INDEX_COPY]) == [_EXPORT_INDEX_COPY]


def _part_of_yolo_data(contents: Contents) -> Annotations | None:
    """One split's folder, or the folder of images, with the classes listed further up."""
    folder, request = contents.folder, contents.request
    step = len(contents.photos) // 1000 + 1
    labels = next(filter(None, (label_file(folder / name) for name in contents.photos[::step])), None)
    if labels is None:
        return None
    for parent in [*folder.parents[:2], labels.parent]:
        if index := next(filter(is_yolo_index, sorted(parent.glob("*.y*ml"))), None):
            return read_yolo(index, request, folder / "images" if (folder / "images").is_dir() else folder)
        if class_lists := [path for path in sorted(parent.glob("*")) if is_class_list(path.name)]:
            return read_yolo_folder(folder, class_lists[:1], request)
    if is_label_file(labels) and not request.untagged_ok:
        raise InputError(
            f"{folder}: {labels} holds YOLO labels, but no data.yaml or classes.txt names the classes. Add "
            "one, or give --class-level 1 to read the folders' names instead."
        )
    return None


def _inner_folders(contents: Contents, annotations: list[str]) -> list[str]:
    """The split's own folders, or the one folder that wraps everything, as unpacked archives have."""
    names = annotations + contents.photos
    if len(_top_level(names)) == 1 and any(name.count("/") > 1 for name in names):
        return _top_level(names)
    tops = _top_level(annotations or contents.photos)
    splits = split_folders(top for top in tops if (contents.folder / top).is_dir())
    # VOC has a class named train, so one such name among others proves nothing, unless it holds classes.
    holds_photos = any(name.rpartition("/")[0] in splits for name in contents.photos)
    if not splits or (len(splits) == 1 and len(tops) > 1 and (annotations or holds_photos)):
        return []
    if others := [top for top in tops if top not in splits and (contents.folder / top).is_dir()]:
        logger.warning(f"{contents.folder}: left out, because they name no split: {listing(others)}")
    return pick(splits, contents.request.split, contents.folder)


def _top_level(names: list[str]) -> list[str]:
    return sorted({name.partition("/")[0] for name in names})


def _read_found(contents: Contents, found: dict[str, Kind]) -> list[Annotations]:
    folder, request = contents.folder, contents.request
    kinds = set(found.values())
    if kinds == {Kind.CLASS_LIST}:
        class_lists = [folder / name for name in contents.others if is_class_list(name)]
        return [read_yolo_folder(folder, class_lists, request)]
    if kinds in ({Kind.VOC}, {Kind.JSON_SIDECAR}):
        return [_read_sidecars(contents, *kinds)]
    splits = {name: split for name in found if (split := split_mentioned(name))}
    if kinds == {Kind.WHOLE} and (len(found) == 1 or len(splits) == len(found)):
        chosen = pick(splits, request.split, folder) if splits else list(found)
        if len({splits.get(name) for name in chosen}) == len(chosen):
            return [read_file(folder / name, request) for name in chosen]
    raise InputError(
        f"{folder}: holds several annotation files; name the one to read: {listing(list(found))}"
    )


def _read_sidecars(contents: Contents, kind: Kind) -> Annotations:
    """A label file for each photo. One that is broken is still read, to be reported."""
    suffix, read = (".xml", read_voc) if kind == Kind.VOC else (".json", read_json_sidecars)
    names = [
        name
        for name in contents.others
        if name.lower().endswith(suffix)
        and (contents.is_named_after_a_photo(name) or contents.kind(name) == kind)
    ]
    annotations = read(contents.folder, [contents.folder / name for name in names], contents.request)
    for entry, split in zip(annotations.entries, splits_of_paths(names), strict=True):
        entry.split = split
    annotations.one_file_each = True
    return annotations
