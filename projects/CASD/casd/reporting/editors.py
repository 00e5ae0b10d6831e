"""The files that CVAT and Label Studio import as they are, for correcting boxes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO
from urllib.parse import quote
from xml.etree import ElementTree
from zipfile import ZipFile

from casd.data.dataset import TaggedImage
from casd.data.readers.provenance import MODEL_LABELLED
from casd.reporting.coco_files import LABELS_INFO, image_entry, write_coco
from casd.reporting.formats import xml_safe, xml_text
from casd.reporting.labels import Labels
from casd.reporting.photos import copy_upright, plain_names


def write_cvat_archive(
    file: BinaryIO, classes: Sequence[str], images: Sequence[TaggedImage], labels: Sequence[Labels]
) -> None:
    """Photos and boxes, in the layout that CVAT calls COCO 1.0."""
    images = [replace(image, name=name) for image, name in zip(images, plain_names(images), strict=True)]
    with ZipFile(file, "w") as archive:
        for image in images:
            with archive.open(f"images/default/{image.name}", "w") as photo:
                copy_upright(image.path, image.name, photo)
        with archive.open("annotations/instances_default.json", "w") as annotations:
            write_coco(annotations, LABELS_INFO, classes, zip(map(image_entry, images), labels, strict=True))


def label_studio_config(classes: Sequence[str]) -> str:
    """The labelling interface that the tasks are made for."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    rectangles = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in classes:
        ElementTree.SubElement(rectangles, "Label", value=xml_safe(name))
    return xml_text(view)


def write_label_studio_tasks(
    file: BinaryIO, classes: Sequence[str], photos: Iterable[tuple[str, TaggedImage, Labels]]
) -> None:
    """A task for each photo, given with its path within the export, which Label Studio serves."""
    file.write(b"[")
    for number, (path, image, labels) in enumerate(photos):
        result = _rectangles(image, labels, classes)
        task: dict[str, Any] = {"data": {"image": f"/data/local-files/?d={quote(path, errors='replace')}"}}
        if labels.drawn:
            task["annotations"] = [{"result": result}]
        else:
            score = float(labels.scores.min(initial=1))
            task["predictions"] = [{"model_version": MODEL_LABELLED, "score": score, "result": result}]
        file.write(f"{',' if number else ''}\n{json.dumps(task)}".encode())
    file.write(b"]\n")


def _rectangles(image: TaggedImage, labels: Labels, classes: Sequence[str]) -> list[dict[str, Any]]:
    percents = 100 * labels.boxes.reshape(-1, 4).astype(float) / ((image.width, image.height) * 2)
    return [
        {
            "id": f"box{number}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": image.width,
            "original_height": image.height,
            "image_rotation": 0,
            "value": {
                "x": x1,
                "y": y1,
                "width": x2 - x1,
                "height": y2 - y1,
                "rotation": 0,
                "rectanglelabels": [xml_safe(classes[label])],
            },
        }
        for number, ((x1, y1, x2, y2), label) in enumerate(
            zip(percents.tolist(), labels.classes, strict=True)
        )
    ]
