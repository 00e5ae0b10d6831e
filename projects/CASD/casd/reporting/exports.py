"""Photos and their labels, written out as a COCO, YOLO or VOC data set."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import ClassVar

from casd.data.dataset import Dataset, TaggedImage
from casd.data.readers.provenance import RECORD_FILE, record_text
from casd.errors import InputError
from casd.files import OutputFolder
from casd.progress import progress
from casd.reporting import editors, review
from casd.reporting.coco_files import LABELS_INFO, image_entry, write_coco
from casd.reporting.formats import voc_annotation, xml_safe, yolo_index, yolo_labels
from casd.reporting.holdout import held_out
from casd.reporting.labels import Labels
from casd.reporting.photos import copy_upright, own_names, plain_names

# In a folder of their own, so that they are never taken for the data set's annotations.
TO_CORRECT = "review/to_correct.csv"
LEAST_CERTAIN = "review/least_certain.csv"
CVAT_ARCHIVE = "review/cvat.zip"
LABEL_STUDIO_TASKS = "review/label_studio_tasks.json"
LABEL_STUDIO_CONFIG = "review/label_studio_config.xml"
REVIEW_FILES = (TO_CORRECT, LEAST_CERTAIN, CVAT_ARCHIVE, LABEL_STUDIO_TASKS, LABEL_STUDIO_CONFIG, RECORD_FILE)

Part = list[tuple[TaggedImage, Labels]]


class Export(ABC):
    """Making one refuses a destination that cannot be used, so make it before the long work."""

    format: str
    photo_folder: str  # where `{split}` is train or val
    label_file = ""  # for formats with a file an image; `{stem}` is the image's

    def __init__(self, out: Path, dataset: Dataset, val_share: float = 0) -> None:
        self.dataset, self.folder = dataset, OutputFolder(out, kind=self.format)
        val = held_out(dataset.images, val_share)
        self.splits = ["val" if row in val else "train" for row in range(len(dataset.images))]
        names = self.photo_names(dataset.images)
        self.images = [replace(image, name=name) for image, name in zip(dataset.images, names, strict=True)]

        photos = out.resolve() / self.photo_folder.format(split="")
        if any(folder.resolve().is_relative_to(photos) for folder in {im.path.parent for im in self.images}):
            raise InputError(f"{photos} holds the photos to label. Give --out another folder.")
        self.earlier = [name for name, file in self.folder.written().items() if file.kind == self.format]
        rows = range(len(self.images))
        planned = [*map(self.photo_path, rows), *filter(None, map(self.label_path, rows))]
        self.folder.check(dict.fromkeys([*self.index_files(), *REVIEW_FILES, *planned, *self.earlier]))

    def write(self, labels: Sequence[Labels], picks: Sequence[review.Pick], rows: Sequence[int]) -> None:
        """Export the images in `rows`, in place of an earlier export. `labels` is for all the images."""
        self.folder.delete(reversed(self.earlier))  # the index goes first
        parts: dict[str, Part] = {"train": []}
        for row in progress(rows, "Exporting"):
            image = self.images[row]
            with self.folder.write(self.photo_path(row)) as file:
                copy_upright(image.path, image.name, file)
            if self.label_file:
                self.folder.write_text(self.label_path(row), self.label_text(image, labels[row]))
            parts.setdefault(self.splits[row], []).append((image, labels[row]))
        self._write_review(labels, picks, {row: self.photo_path(row) for row in rows})
        self.write_index(parts)  # last, so that an unfinished export is no data set

    def photo_path(self, row: int) -> str:
        return f"{self.photo_folder.format(split=self.splits[row])}/{self.images[row].name}"

    def label_path(self, row: int) -> str:
        return self.label_file.format(split=self.splits[row], stem=PurePosixPath(self.images[row].name).stem)

    def label_text(self, image: TaggedImage, labels: Labels) -> str:
        return ""

    @abstractmethod
    def photo_names(self, images: Sequence[TaggedImage]) -> list[str]: ...

    @abstractmethod
    def index_files(self) -> list[str]:
        """All that the format may have, since a stray one would be read as part of the export."""

    @abstractmethod
    def write_index(self, parts: dict[str, Part]) -> None: ...

    def _write_review(
        self, labels: Sequence[Labels], picks: Sequence[review.Pick], paths: dict[int, str]
    ) -> None:
        folder, images, classes = self.folder, self.images, self.dataset.classes
        picked = [pick.row for pick in picks]
        by_model = {path: (images[row], labels[row]) for row, path in paths.items() if not labels[row].drawn}
        folder.write_text(RECORD_FILE, record_text(classes, by_model))
        with folder.write(TO_CORRECT) as file:
            file.write(review.to_correct_table(self.dataset, labels, picks, paths))
        with folder.write(LEAST_CERTAIN) as file:
            file.write(review.least_certain_table(self.dataset, labels, paths))
        with folder.write(CVAT_ARCHIVE) as file:
            editors.write_cvat_archive(
                file, classes, [images[r] for r in picked], [labels[r] for r in picked]
            )
        with folder.write(LABEL_STUDIO_TASKS) as file:
            tasks = ((paths[row], images[row], labels[row]) for row in dict.fromkeys([*picked, *paths]))
            editors.write_label_studio_tasks(file, classes, tasks)
        folder.write_text(LABEL_STUDIO_CONFIG, editors.label_studio_config(classes))


class CocoExport(Export):
    format, photo_folder = "coco", "images"
    INDEXES: ClassVar = {
        "all": ["annotations.json", "annotations/instances_default.json"],  # CVAT finds only the second
        "train": ["annotations/instances_train.json"],
        "val": ["annotations/instances_val.json"],
    }

    def photo_names(self, images: Sequence[TaggedImage]) -> list[str]:
        return own_names(images)

    def index_files(self) -> list[str]:
        return [name for names in self.INDEXES.values() for name in names]

    def write_index(self, parts: dict[str, Part]) -> None:
        for split, part in parts.items():
            for name in self.INDEXES[split if "val" in parts else "all"]:
                with self.folder.write(name) as file:
                    entries = ((image_entry(image), labels) for image, labels in part)
                    write_coco(file, LABELS_INFO, self.dataset.classes, entries)


class YoloExport(Export):
    format, photo_folder, label_file = "yolo", "images/{split}", "labels/{split}/{stem}.txt"

    def photo_names(self, images: Sequence[TaggedImage]) -> list[str]:
        return plain_names(images)

    def label_text(self, image: TaggedImage, labels: Labels) -> str:
        return yolo_labels(image, labels)

    def index_files(self) -> list[str]:
        return ["data.yaml"]

    def write_index(self, parts: dict[str, Part]) -> None:
        folders = {split: self.photo_folder.format(split=split) for split in parts}
        self.folder.write_text("data.yaml", yolo_index(folders, self.dataset.classes))


class VocExport(Export):
    format, photo_folder, label_file = "voc", "JPEGImages", "Annotations/{stem}.xml"

    def photo_names(self, images: Sequence[TaggedImage]) -> list[str]:
        return plain_names(images, keep_png=False)

    def label_text(self, image: TaggedImage, labels: Labels) -> str:
        return voc_annotation(image, labels, self.dataset.classes)

    def index_files(self) -> list[str]:
        return ["dataset_meta.json", "ImageSets/Main/train.txt", "ImageSets/Main/val.txt"]

    def write_index(self, parts: dict[str, Part]) -> None:
        # Without this list, CVAT's importer knows only VOC's own twenty classes.
        classes = [xml_safe(name) for name in self.dataset.classes]
        self.folder.write_text("dataset_meta.json", json.dumps({"labels": classes}))
        for split, part in parts.items():
            stems = "".join(f"{PurePosixPath(image.name).stem}\n" for image, _ in part)
            self.folder.write_text(f"ImageSets/Main/{split}.txt", stems)


EXPORTS: dict[str, type[Export]] = {"coco": CocoExport, "yolo": YoloExport, "voc": VocExport}
