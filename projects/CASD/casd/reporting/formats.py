"""Boxes in YOLO's and PASCAL VOC's formats."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from xml.etree import ElementTree

import numpy as np
import yaml

from casd.data.dataset import Detections, TaggedImage
from casd.data.readers.provenance import MODEL_LABELLED
from casd.reporting.labels import Labels


def yolo_labels(image: TaggedImage, found: Detections) -> str:
    """A line a box: its class, then its centre and size as shares of the image."""
    corners = found.boxes.reshape(-1, 2, 2).astype(float) / (image.width, image.height)
    boxes = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])
    rows = zip(found.classes, boxes, strict=True)
    return "".join(f"{label} {x:.8f} {y:.8f} {w:.8f} {h:.8f}\n" for label, (x, y, w, h) in rows)


def yolo_index(folders: dict[str, str], classes: Sequence[str]) -> str:
    """data.yaml, given each split's folder of images."""
    index = folders | {"nc": len(classes), "names": list(classes), "contents": MODEL_LABELLED}
    return yaml.safe_dump(index, allow_unicode=True, sort_keys=False)


def voc_annotation(image: TaggedImage, labels: Labels, classes: Sequence[str]) -> str:
    root = ElementTree.Element("annotation")
    _add_fields(root, filename=image.name)
    if not labels.drawn:
        _add_fields(ElementTree.SubElement(root, "source"), annotation=MODEL_LABELLED)
    _add_fields(ElementTree.SubElement(root, "size"), width=image.width, height=image.height, depth=3)
    for label, box, difficult in zip(labels.classes, _voc_boxes(labels), labels.difficult, strict=True):
        entry = ElementTree.SubElement(root, "object")
        _add_fields(entry, name=classes[label], pose="Unspecified", truncated=0, difficult=int(difficult))
        xmin, ymin, xmax, ymax = (np.format_float_positional(side, 3, trim="-") for side in box)
        _add_fields(ElementTree.SubElement(entry, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
    return xml_text(root)


def voc_results(images: Sequence[TaggedImage], detections: Sequence[Detections], label: int) -> Iterator[str]:
    """One class's lines for VOC's evaluation server: the image's id, the score and the box."""
    for image, found in zip(images, detections, strict=True):
        mine = found.classes == label
        for score, (x1, y1, x2, y2) in zip(found.scores[mine], _voc_boxes(found)[mine], strict=True):
            yield f"{PurePosixPath(image.name).stem} {score:.9g} {x1:.2f} {y1:.2f} {x2:.2f} {y2:.2f}\n"


def xml_text(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    # In ASCII with character references, because loaders open it in the system's encoding.
    return ElementTree.tostring(root).decode() + "\n"


def xml_safe(text: str) -> str:
    """XML cannot hold control characters, even as references."""
    return re.sub("[\0-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)


def _voc_boxes(found: Detections) -> np.ndarray:
    """The devkit's pixels count from 1, inclusively."""
    return found.boxes.reshape(-1, 4).astype(float) + np.array([1, 1, 0, 0])


def _add_fields(parent: ElementTree.Element, **fields: object) -> None:
    for tag, value in fields.items():
        ElementTree.SubElement(parent, tag).text = xml_safe(str(value))
