"""PASCAL VOC's AP and CorLoc, for one class. `found` and `objects` are its rows from overlaps.py."""

import numpy as np

IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
RECALLS = np.linspace(0, 1, 101)  # where a precision-recall curve is sampled


def true_positives(found: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """Mark the best detection on each object that is not difficult."""
    on_object = np.flatnonzero((found["iou"] > threshold) & ~found["difficult"])
    _, first = np.unique(found["nearest"][on_object], return_index=True)
    hits = np.zeros(len(found), bool)
    hits[on_object[first]] = True
    return hits


def voc_ap(found: np.ndarray, objects: np.ndarray, eleven_points: bool) -> tuple[np.ndarray, np.ndarray]:
    """The AP at each of IOU_THRESHOLDS, and the precision at RECALLS for IoU 0.5."""
    count = int(np.count_nonzero(~objects["difficult"]))
    curves = [_precision_at_hits(found, threshold) for threshold in IOU_THRESHOLDS]
    if eleven_points:
        aps = [_sample(curve, count, np.arange(0, 1.1, 0.1)).mean() for curve in curves]
    else:
        aps = [curve.sum() / count for curve in curves]
    return np.array(aps), _sample(curves[0], count, RECALLS)


def corloc(found: np.ndarray, objects: np.ndarray) -> float:
    """The share of images holding the class whose top box is on one of its objects."""
    holding = np.unique(objects["image"][~objects["difficult"]])
    images, top = np.unique(found["image"], return_index=True)
    return float(np.isin(holding, images[found["iou"][top] > 0.5]).mean())


def _precision_at_hits(found: np.ndarray, threshold: float) -> np.ndarray:
    """For each hit in turn, the best precision at its recall or beyond."""
    ignored = found["difficult"] & (found["iou"] > threshold)
    ranks = np.flatnonzero(true_positives(found, threshold)[~ignored]) + 1
    precision = np.arange(1, len(ranks) + 1) / ranks
    return np.maximum.accumulate(precision[::-1])[::-1]


def _sample(precision: np.ndarray, count: int, recalls: np.ndarray) -> np.ndarray:
    reached = np.arange(1, len(precision) + 1) / count
    return np.append(precision, 0)[np.searchsorted(reached, recalls)]
