"""Scoring against tags alone, where an image's score for a class is that of its best box."""

from collections.abc import Sequence

import numpy as np

from casd.data.dataset import Detections


def best_scores(detections: Sequence[Detections], num_classes: int) -> np.ndarray:
    """(images, classes), zero where the image has no box of the class."""
    best = np.zeros((len(detections), num_classes), np.float32)
    for row, found in zip(best, detections, strict=True):
        np.maximum.at(row, found.classes, found.scores)
    return best


def tag_curve(scores: np.ndarray, tagged: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score, best first, with the precision and recall of the images that reach it."""
    negated, group = np.unique(-scores, return_inverse=True)
    kept, hits = np.bincount(group).cumsum(), np.bincount(group, weights=tagged).cumsum()
    return -negated, hits / kept, hits / hits[-1]


def tag_ap(scores: np.ndarray, tagged: np.ndarray) -> float:
    """The mean precision over the tagged images. Equal scores share a rank."""
    _, precision, recall = tag_curve(scores, tagged)
    return float(precision @ np.diff(recall, prepend=0))
