"""How each detection lies on the annotated objects: all the geometry that VOC AP, CorLoc and the errors need.

The devkit counts pixels inclusively from 1. Our boxes are its boxes with xmin - 1 and ymin - 1, so their
plain areas are its areas.
"""

from collections.abc import Sequence

import numpy as np

from casd.data.dataset import Detections, Objects

MOSTLY = 0.7  # the share of one box that must lie in another for it to count as inside

OBJECT = np.dtype([("image", int), ("label", int), ("box", float, 4), ("difficult", bool)])
DETECTION = np.dtype(
    [
        ("image", int),
        ("label", int),
        ("box", float, 4),
        ("score", float),
        ("nearest", int),  # the object of its class that it overlaps most, numbered through the data set
        ("iou", float),  # with that object
        ("difficult", bool),  # that object is
        ("inside", bool),  # it lies mostly inside an object of its class
        ("covers", int),  # how many objects of its class lie mostly inside it
        ("other_iou", float),  # the highest with an object of another class
    ]
)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (n, m) areas shared by n and m boxes."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(min=0).prod(axis=2)


def object_rows(objects: Sequence[Objects]) -> np.ndarray:
    """One OBJECT row for each object in the data set."""
    parts = [np.zeros(0, OBJECT)]
    for image, truth in enumerate(objects):
        rows = np.zeros(len(truth.classes), OBJECT)
        rows["image"], rows["label"] = image, truth.classes
        rows["box"], rows["difficult"] = truth.boxes.reshape(-1, 4), truth.difficult
        parts.append(rows)
    return np.concatenate(parts)


def detection_rows(objects: Sequence[Objects], detections: Sequence[Detections]) -> np.ndarray:
    """One DETECTION row for each detection in the data set, best first. Ties keep their order."""
    parts, objects_before = [np.zeros(0, DETECTION)], 0
    for image, (truth, found) in enumerate(zip(objects, detections, strict=True)):
        rows = np.zeros(len(found.classes), DETECTION)
        rows["image"], rows["label"] = image, found.classes
        rows["box"], rows["score"] = found.boxes.reshape(-1, 4), found.scores
        if len(truth.classes):
            _measure(rows, truth)
        rows["nearest"] += objects_before
        objects_before += len(truth.classes)
        parts.append(rows)
    rows = np.concatenate(parts, dtype=DETECTION)
    return rows[np.argsort(-rows["score"], kind="stable")]


def by_class(rows: np.ndarray, num_classes: int) -> list[np.ndarray]:
    """Split rows by label, keeping their order."""
    rows = rows[np.argsort(rows["label"], kind="stable")]
    return np.split(rows, np.searchsorted(rows["label"], np.arange(1, num_classes)))


def _measure(rows: np.ndarray, truth: Objects) -> None:
    boxes = truth.boxes.astype(float)
    shared = intersections(rows["box"], boxes)
    own_area, object_area = box_areas(rows["box"])[:, None], box_areas(boxes)
    iou = shared / np.maximum(own_area + object_area - shared, 1e-12)
    same_class = rows["label"][:, None] == truth.classes
    own_iou = iou * same_class
    rows["nearest"], rows["iou"] = own_iou.argmax(axis=1), own_iou.max(axis=1)
    rows["difficult"] = truth.difficult[rows["nearest"]] & (rows["iou"] > 0)
    rows["inside"] = (same_class & (shared > MOSTLY * own_area)).any(axis=1)
    rows["covers"] = (same_class & (shared > MOSTLY * object_area)).sum(axis=1)
    rows["other_iou"] = (iou * ~same_class).max(axis=1)
