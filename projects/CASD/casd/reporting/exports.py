"""A tagged data set and its detections, written out as a box-labelled data set."""

import re
import struct
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from PIL import ExifTags, Image

from casd.data.dataset import Dataset, Detections, TaggedImage
from casd.data.images import FORMATS, read_image
from casd.errors import InputError
from casd.files import OutputFolder
from casd.progress import progress
from casd.reporting.formats import voc_annotation, write_detections, yolo_index, yolo_labels
from casd.reporting.labels import choose_labels, review_table

__all__ = ["check_destination", "export_labels", "write_detections"]

REVIEW_FILE = "review/least_certain.csv"  # in a folder, so that it is never taken for the data set's tags
LONGEST_STEM = 200  # in bytes; file systems allow 255


@dataclass(frozen=True)
class Layout:
    images: str
    labels: str  # the folder of one file an image, where the format has one
    index: str  # written last, so it marks a finished export


LAYOUTS = {
    "coco": Layout("images", "", "annotations.json"),
    "yolo": Layout("images/train", "labels/train", "data.yaml"),
    "voc": Layout("JPEGImages", "Annotations", "ImageSets/Main/train.txt"),
}


def check_destination(format: str, out: Path, dataset: Dataset) -> None:
    """Refuse an export that would replace photos or earlier labels, or write outside `out`."""
    layout, root = LAYOUTS[format], out.resolve()
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    if (out / layout.index).exists():
        raise InputError(f"{out} already holds a data set ({layout.index}). Give --out another folder.")
    if any(image.path.resolve().is_relative_to(root / layout.images) for image in dataset.images):
        raise InputError(f"{out / layout.images} holds the photos to label. Give --out another folder.")
    targets = [root / layout.images / name for name in _file_names(format, dataset.images)]
    for folder in {root / layout.labels, (root / layout.index).parent, *(path.parent for path in targets)}:
        if not folder.resolve().is_relative_to(root):
            raise InputError(f"{folder} leads outside {out}, so nothing was exported.")


def export_labels(
    format: str, out: Path, dataset: Dataset, detections: Sequence[Detections], thresholds: Sequence[float]
) -> int:
    """Write upright images, their boxes and REVIEW_FILE into `out`. Returns the number of boxes."""
    check_destination(format, out, dataset)
    layout, names = LAYOUTS[format], _file_names(format, dataset.images)
    images = [replace(image, name=name) for image, name in zip(dataset.images, names, strict=True)]
    labels = [
        choose_labels(image, found, thresholds) for image, found in zip(images, detections, strict=True)
    ]

    folder = OutputFolder(out, format)
    for image, found in progress(zip(images, labels, strict=True), "Exporting", total=len(images)):
        _copy_upright(image.path, folder, f"{layout.images}/{image.name}")
        label_file = PurePosixPath(layout.labels, image.name)
        if format == "yolo":
            folder.write_text(str(label_file.with_suffix(".txt")), yolo_labels(image, found))
        elif format == "voc":
            folder.write_text(
                str(label_file.with_suffix(".xml")), voc_annotation(image, found, dataset.classes)
            )
    with folder.write(REVIEW_FILE) as file:
        file.write(review_table(dataset, labels, [f"{layout.images}/{name}" for name in names]))

    if format == "coco":
        write_detections(out / layout.index, images, dataset.classes, labels)
    elif format == "yolo":
        folder.write_text(layout.index, yolo_index(layout.images, dataset.classes))
    else:
        folder.write_text(layout.index, "".join(f"{Path(name).stem}\n" for name in names))
    return sum(len(found.scores) for found in labels)


def _file_names(format: str, images: Sequence[TaggedImage]) -> list[str]:
    """COCO keeps the names. YOLO and VOC find labels by stem, so theirs are made plain and distinct."""
    if format == "coco":
        return [image.name for image in images]
    names, uses = [], Counter[str]()
    for image in images:
        path = PurePosixPath(unicodedata.normalize("NFC", image.name))
        stem = re.sub(r"[^\w.-]+", "_", str(path.with_suffix("")))
        stem = stem.encode()[-LONGEST_STEM:].decode(errors="ignore").lstrip(".") or "image"
        uses[stem.casefold()] += 1  # some file systems ignore case
        if (use := uses[stem.casefold()]) > 1:
            stem += f"~{use}"  # no plain stem has a tilde
        names.append(stem + (".png" if format == "yolo" and path.suffix.lower() == ".png" else ".jpg"))
    return names


def _copy_upright(source: Path, folder: OutputFolder, name: str) -> None:
    encoding = Image.registered_extensions().get(PurePosixPath(name).suffix.lower())
    with folder.write(name) as file:
        if _is_plain(source, encoding):
            file.write(source.read_bytes())
        elif encoding in ("PNG", "BMP", "TIFF"):
            read_image(source).save(file, encoding)
        else:
            read_image(source).save(file, encoding if encoding in FORMATS else "JPEG", quality=95)


def _is_plain(path: Path, encoding: str | None) -> bool:
    """Whether every loader sees the picture that we saw, so that the file can be copied without loss."""
    with suppress(OSError, SyntaxError, struct.error), Image.open(path, formats=FORMATS) as photo:
        upright = photo.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return (
            upright and photo.format == encoding and photo.mode == "RGB" and not photo.has_transparency_data
        )
    return False
