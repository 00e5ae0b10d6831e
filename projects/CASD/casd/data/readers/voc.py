"""PASCAL VOC XML: the devkit's tree, or labelImg's files beside the images."""

import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from casd.data.readers.entries import Annotations, Entry, Label, Request, numbers, sidecar_names, stated_size
from casd.data.readers.provenance import MODEL_LABELLED
from casd.data.readers.splits import HELD_OUT, split_named
from casd.data.readers.text import parsing, read_text, read_xml
from casd.errors import InputError, listing
from casd.progress import progress


def split_list(devkit: Path, split: str) -> Path | None:
    """The devkit's list for a split: trainval and test where test is annotated, otherwise train and val."""
    lists: dict[str, Path] = {}
    for path in sorted(devkit.glob("ImageSets/Main/*.[tT][xX][tT]"), key=lambda path: (len(path.name), path)):
        name = "trainval" if path.stem == "trainval" else split_named(path.stem)
        if name and listed_ids(path):
            lists.setdefault(name, path)
    if split in ("val", "test") and lists and split not in lists:
        raise InputError(f"{devkit}: has no {split} split in ImageSets/Main")
    if "test" in lists and (devkit / "Annotations" / f"{listed_ids(lists['test'])[0]}.xml").exists():
        wanted = {"train": ["trainval", "train", "test"], HELD_OUT: ["test"]}
    else:
        wanted = {"train": ["train", "trainval", "val"], HELD_OUT: ["val", "trainval", "train"]}
    return next((lists[name] for name in wanted.get(split, [split]) if name in lists), None)


def read_split_list(path: Path, request: Request) -> Annotations:
    """The images of a devkit's ImageSets/Main/NAME.txt, in its order."""
    devkit = path.parents[2]
    files = [devkit / "Annotations" / f"{name}.xml" for name in listed_ids(path, request.encoding)]
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(f"{path}: missing from {devkit / 'Annotations'}: {listing(missing)}")
    annotations = read_voc(path, files, request)
    annotations.metric = "voc07" if devkit.name == "VOC2007" else "voc"
    return annotations


def read_voc(source: Path, files: Sequence[Path], request: Request) -> Annotations:
    home = Path(os.path.commonpath([file.parent for file in files] or [source]))
    # The masks in SegmentationClass have the same stems as the photos.
    in_devkit = home.name == "Annotations" and (home.parent / "JPEGImages").is_dir()
    entries = [_entry(file, home, request) for file in progress(files, "Reading annotations", unit="file")]
    return Annotations(source, entries, home, home.parent / "JPEGImages" if in_devkit else None)


def listed_ids(path: Path, encoding: str = "") -> list[str]:
    return [line.strip() for line in read_text(path, encoding).splitlines() if line.strip()]


def _entry(path: Path, home: Path, request: Request) -> Entry:
    root = read_xml(path, request.encoding)
    with parsing(path, "VOC XML"):
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        return Entry(
            sidecar_names(path, home, _text(root, "{*}filename")),
            [_label(item) for item in root.iterfind("{*}object") if _text(item, "{*}deleted") != "1"],
            stated_size(_text(root, "{*}size/{*}width"), _text(root, "{*}size/{*}height")),
            by_model=_text(root, "{*}source/{*}annotation") == MODEL_LABELLED,
        )


def _label(item: Element) -> Label:
    if not (name := _text(item, "{*}name")):
        raise ValueError("an <object> has no <name>")
    difficult = _text(item, "{*}difficult").lower() in ("1", "1.0", "true")
    corners = [_text(item, f"{{*}}bndbox/{{*}}{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    try:
        x1, y1, x2, y2 = numbers(corners if any(corners) else [0, 0, 0, 0])
    except ValueError:
        raise ValueError(f"the <bndbox> of a {name} is not four numbers: {corners}") from None
    # Pixels count from 1, and both ends belong to the box. Some tools start at 0 all the same.
    box = [x1 - 1 if x1 >= 1 else min(x1, 0), y1 - 1 if y1 >= 1 else min(y1, 0), x2, y2]
    return Label(name, box if x1 or y1 or x2 or y2 else None, difficult, is_tag=not difficult)


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()
