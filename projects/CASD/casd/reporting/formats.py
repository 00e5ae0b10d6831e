"""Boxes in other programs' formats: COCO, YOLO and PASCAL VOC."""

import json
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml

from casd.data.dataset import Detections, TaggedImage
from casd.files import atomic_write


def write_detections(
    path: Path, images: Sequence[TaggedImage], classes: Sequence[str], detections: Sequence[Detections]
) -> None:
    """Write a COCO data set whose annotations have scores. Every id counts from 1."""
    head = {
        "info": {},
        "images": [
            {"id": number, "file_name": image.name, "width": image.width, "height": image.height}
            for number, image in enumerate(images, start=1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, start=1)],
    }
    with atomic_write(path) as file:
        # The annotations go out an image at a time, as there can be millions.
        file.write(f'{json.dumps(head)[:-1]}, "annotations": ['.encode())
        written = 0
        for image_id, found in enumerate(detections, start=1):
            if annotations := _coco_annotations(found, image_id, first_id=written + 1):
                file.write(f"{',' if written else ''}\n{json.dumps(annotations)[1:-1]}".encode())
                written += len(annotations)
        file.write(b"]}\n")


def _coco_annotations(found: Detections, image_id: int, first_id: int) -> list[dict[str, object]]:
    rows = zip(found.boxes.tolist(), found.classes.tolist(), found.scores.tolist(), strict=True)
    return [
        {
            "id": number,
            "image_id": image_id,
            "category_id": label + 1,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": round((x2 - x1) * (y2 - y1)),
            "iscrowd": 0,
            "score": score,
        }
        for number, ((x1, y1, x2, y2), label, score) in enumerate(rows, start=first_id)
    ]


def yolo_labels(image: TaggedImage, found: Detections) -> str:
    """A line a box: its class, then its centre and size as shares of the image."""
    corners = found.boxes.reshape(-1, 2, 2).astype(float) / (image.width, image.height)
    boxes = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
    rows = zip(found.classes, boxes, strict=True)
    return "".join(f"{label} {x:.8f} {y:.8f} {w:.8f} {h:.8f}\n" for label, (x, y, w, h) in rows)


def yolo_index(folder: str, classes: Sequence[str]) -> str:
    """data.yaml. Trainers insist on a `val`, so it names the same images."""
    index = {"train": folder, "val": folder, "nc": len(classes), "names": list(classes)}
    return yaml.safe_dump(index, allow_unicode=True, sort_keys=False)


def voc_annotation(image: TaggedImage, found: Detections, classes: Sequence[str]) -> str:
    """The devkit's XML, whose pixels count from 1, inclusively."""
    root = ElementTree.Element("annotation")
    _add_fields(root, filename=image.name)
    _add_fields(ElementTree.SubElement(root, "size"), width=image.width, height=image.height, depth=3)
    for label, (x1, y1, x2, y2) in zip(found.classes, found.boxes.round().astype(int), strict=True):
        entry = ElementTree.SubElement(root, "object")
        _add_fields(entry, name=classes[label], pose="Unspecified", truncated=0, difficult=0)
        _add_fields(ElementTree.SubElement(entry, "bndbox"), xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    ElementTree.indent(root)
    # In ASCII with character references, because loaders open it in the system's encoding.
    return ElementTree.tostring(root).decode() + "\n"


def _add_fields(parent: ElementTree.Element, **fields: object) -> None:
    for tag, value in fields.items():
        ElementTree.SubElement(parent, tag).text = str(value)
