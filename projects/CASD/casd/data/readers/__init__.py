"""Reading DATA, a folder or an annotation file, in whichever form it has."""

from pathlib import Path

from casd.data.dataset import Dataset
from casd.data.images import absolute, files_below, is_image
from casd.data.readers.coco import is_coco, read_coco
from casd.data.readers.folders import read_class_folders
from casd.data.readers.splits import Split, is_split_folder, pick_split
from casd.data.readers.table import is_table, read_table
from casd.data.readers.voc import is_voc, read_split_list, read_voc, split_list
from casd.data.readers.yolo import is_yolo, label_file, read_yolo
from casd.errors import InputError, listing

__all__ = ["Split", "read_dataset"]

_RECOGNISERS = {
    ".csv": is_table,
    ".tsv": is_table,
    ".json": is_coco,
    ".yaml": is_yolo,
    ".yml": is_yolo,
    ".xml": is_voc,
}


def read_dataset(data: Path, images: Path | None = None, split: Split = "train") -> Dataset:
    """Read and check a data set. Where it holds several splits, `split` picks one of them."""
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    if images and not images.is_dir():
        raise InputError(f"{images}: no such folder of images")
    read = _read_folder if data.is_dir() else _read_file
    return read(absolute(data), images, split)


def _read_file(path: Path, images: Path | None, split: Split) -> Dataset:
    match path.suffix.lower():
        case ".txt" if path.parent.parent.name == "ImageSets":
            return read_split_list(path, images)
        case ".csv" | ".tsv" | ".txt":
            return read_table(path, images)
        case ".json":
            return read_coco(path, images)
        case ".yaml" | ".yml":
            return read_yolo(path, images, split)
        case ".xml":
            return read_voc(path, [path], images)
    raise InputError(
        f"{path}: not a folder, a CSV or TSV table, COCO JSON, VOC XML or YOLO's data.yaml. "
        "Save a spreadsheet as CSV, and unpack an archive."
    )


def _read_folder(folder: Path, images: Path | None, split: Split) -> Dataset:
    files = list(files_below(folder))
    annotations = _nearest_annotations(folder, files)
    photos = list(filter(is_image, files))
    if not any("/" not in name for name in annotations):
        if voc_list := split_list(folder, split):
            return read_split_list(voc_list, images)
        if len(devkits := sorted(path.parent for path in folder.glob("*/ImageSets"))) > 1:
            raise InputError(f"{folder}: holds several data sets; name the one to read: {listing(devkits)}")
        if inner := _inner_folder(annotations, photos, split):
            return _read_folder(folder / inner, images, split)
    if annotations:
        return _read_annotations(folder, annotations, files, images, split)
    if any(label_file(folder / name) for name in photos):  # one split of a YOLO data set
        for settings in (file for parent in folder.parents[:2] for file in sorted(parent.glob("*.y*ml"))):
            if is_yolo(settings):
                inner_images = folder / "images"
                return read_yolo(settings, images, split, inner_images if inner_images.is_dir() else folder)
    return read_class_folders(folder, photos)


def _nearest_annotations(folder: Path, files: list[str]) -> list[str]:
    """The annotation files that lie least deep. Other files with the same suffixes are passed over."""
    found: list[str] = []
    for name in sorted(files, key=lambda name: name.count("/")):
        if found and name.count("/") > found[0].count("/"):
            break
        recognises = _RECOGNISERS.get(name[name.rfind(".") :].lower())
        if recognises and recognises(folder / name):
            found.append(name)
    return found


def _inner_folder(annotations: list[str], photos: list[str], split: Split) -> str | None:
    """The split's own folder, or the one folder that wraps everything, as unpacked archives have."""
    names = annotations + photos
    if len(_top_level(names)) == 1 and any(name.count("/") > 1 for name in names):
        return _top_level(names)[0]
    tops = _top_level(annotations or photos)
    splits = list(filter(is_split_folder, tops))
    # VOC has a class named train, so one such name among others proves nothing.
    if (len(splits) > 1 or splits == tops) and len(chosen := pick_split(splits, split)) == 1:
        return chosen[0]
    return None


def _top_level(names: list[str]) -> list[str]:
    return sorted({name.partition("/")[0] for name in names})


def _read_annotations(
    folder: Path, annotations: list[str], files: list[str], images: Path | None, split: Split
) -> Dataset:
    single_files = [name for name in annotations if not name.lower().endswith(".xml")]
    if not single_files:
        folders = {name.rpartition("/")[0] for name in annotations}
        other_splits = tuple(f"{name}/" for name in folders.difference(pick_split(folders, split)))
        xml = [
            folder / name
            for name in files
            if name.lower().endswith(".xml") and not name.startswith(other_splits)
        ]
        return read_voc(folder, list(filter(is_voc, xml)), images)
    if len(single_files) == len(annotations) and len(chosen := pick_split(single_files, split)) == 1:
        return _read_file(folder / chosen[0], images, split)
    raise InputError(
        f"{folder}: holds several annotation files; name the one to read: {listing(annotations)}"
    )
