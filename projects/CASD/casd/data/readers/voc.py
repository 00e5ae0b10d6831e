"""PASCAL VOC XML: the devkit's tree, or labelImg's files beside the images."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from casd.data.dataset import Dataset, Metric
from casd.data.readers.entries import Entry, Label, assemble, numbers
from casd.data.readers.locate import locate
from casd.data.readers.splits import Split
from casd.data.readers.text import read_bytes, read_text
from casd.errors import InputError, listing
from casd.progress import progress


def is_voc(path: Path) -> bool:
    return b"<annotation" in read_bytes(path).replace(b"\0", b"")


def split_list(devkit: Path, split: Split) -> Path | None:
    """The devkit's list for a split: trainval and test where test is annotated, otherwise train and val."""
    lists = {path.stem: path for path in sorted(devkit.glob("ImageSets/Main/*.txt"))}
    test = _ids(lists["test"]) if "test" in lists else []
    if test and (devkit / "Annotations" / f"{test[0]}.xml").exists():
        wanted = ["trainval", "train", "test"] if split == "train" else ["test"]
    else:
        wanted = ["train", "trainval", "val"] if split == "train" else ["val", "trainval", "train"]
    return next((lists[name] for name in wanted if name in lists), None)


def read_split_list(path: Path, images: Path | None = None) -> Dataset:
    """The images of a devkit's ImageSets/Main/NAME.txt, in its order."""
    devkit = path.parents[2]
    files = [devkit / "Annotations" / f"{image_id}.xml" for image_id in _ids(path)]
    if missing := [file.name for file in files if not file.is_file()]:
        raise InputError(f"{path}: missing from {devkit / 'Annotations'}: {listing(missing)}")
    return read_voc(path, files, images, "voc07" if devkit.name == "VOC2007" else "voc")


def read_voc(
    source: Path, files: Sequence[Path], images: Path | None = None, metric: Metric = "voc"
) -> Dataset:
    home = Path(os.path.commonpath([file.parent for file in files] or [source]))
    if not images and (home.parent / "JPEGImages").is_dir() and home.name == "Annotations":
        images = home.parent / "JPEGImages"  # the masks in SegmentationClass have the same stems
    spellings, entries = [], []
    for file in progress(files, "Reading annotations", unit="file"):
        file_name, entry = _parse(file)
        own_name = str(file).removeprefix(f"{home}/")[: -len(".xml")]
        stated_name = own_name.removesuffix(file.stem) + file_name
        # <filename> goes stale when files are renamed, so the XML file's own name comes first.
        spellings.append([stated_name] if file_name.rpartition(".")[0] == file.stem else [])
        spellings[-1] += [own_name, stated_name]
        entries.append(entry)
    return assemble(source, locate(spellings, source, home, images), entries, metric=metric)


def _ids(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _parse(path: Path) -> tuple[str, Entry]:
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        width, height = (_text(root, f"{{*}}size/{{*}}{side}") for side in ("width", "height"))
        size = (int(width), int(height)) if width.isdecimal() and height.isdecimal() else None
        entry = Entry([_label(item) for item in root.iterfind("{*}object")], size)
    except DefusedXmlException:
        raise InputError(f"{path}: XML entities are not allowed") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not valid VOC XML in UTF-8 or its declared encoding: {error}") from None
    return PureWindowsPath(_text(root, "{*}filename")).name, entry


def _label(item: Element) -> Label:
    if not (name := _text(item, "{*}name")):
        raise ValueError("an <object> has no <name>")
    difficult = _text(item, "{*}difficult").lower() in ("1", "1.0", "true")
    corners = [_text(item, f"{{*}}bndbox/{{*}}{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    try:
        x1, y1, x2, y2 = numbers(corners if any(corners) else [0, 0, 0, 0])
    except ValueError:
        raise ValueError(f"the <bndbox> of a {name} is not four numbers: {corners}") from None
    # Pixels count from 1, and both ends belong to the box.
    box = [max(x1 - 1, 0), max(y1 - 1, 0), x2, y2] if x1 or y1 or x2 or y2 else None
    return Label(name, box, difficult, is_tag=not difficult)


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()
