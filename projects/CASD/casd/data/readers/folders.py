"""A folder for each class."""

from pathlib import Path

from casd.data.dataset import Dataset
from casd.data.readers.entries import Entry, Label, assemble
from casd.errors import InputError

_NOT_CLASSES = {"images", "img", "imgs", "photos", "pictures", "jpegimages"}


def read_class_folders(root: Path, names: list[str]) -> Dataset:
    """Tag each of the images named below `root` with its top folder. Those in `root` itself have no tag."""
    folders = [name.split("/")[:-1][:1] for name in names]
    if all(folder.lower() in _NOT_CLASSES for top in folders for folder in top):
        raise InputError(
            f"{root}: found {len(names)} images but no tags. Add a CSV table with the columns image and "
            "tags, a folder for each class, COCO JSON, VOC XML or YOLO's data.yaml."
        )
    entries = [Entry([Label(folder) for folder in top]) for top in folders]
    return assemble(root, [(name, root / name) for name in names], entries)
