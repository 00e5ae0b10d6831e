"""The score above which a class's boxes are worth showing, chosen from the tags alone."""

from collections.abc import Sequence

import numpy as np

from casd.data.dataset import Detections, TaggedImage, tag_matrix
from casd.evaluation.tags import best_scores, tag_curve

DEFAULT_THRESHOLD = 0.3  # where the tags say nothing

# Tags judge only an image's best box. Its other objects score lower than that one, and stray boxes on its
# objects higher than anything in an untagged image, so a threshold is kept between these shares of the
# typical best score.
LOWEST, HIGHEST = 0.3, 0.6


def display_thresholds(
    images: Sequence[TaggedImage], detections: Sequence[Detections], num_classes: int
) -> list[float]:
    """For each class, the score that best tells its tagged images from the rest, within sensible bounds."""
    scores, tagged = best_scores(detections, num_classes), tag_matrix(images, num_classes)
    return list(map(_threshold, scores.T, tagged.T, strict=True))


def _threshold(scores: np.ndarray, tagged: np.ndarray) -> float:
    positives = scores[tagged & (scores > 0)]
    if not len(positives):
        return DEFAULT_THRESHOLD
    cuts, precision, recall = tag_curve(scores, tagged)
    best = np.argmax(precision * recall / np.maximum(precision + recall, 1e-12))  # by F1
    # Any score in the gap below the best cut splits the images alike. Take its middle, on a log scale.
    middle = np.sqrt(float(cuts[best]) * np.append(cuts, 0)[best + 1])
    typical = float(np.median(positives))
    return float(np.clip(middle, LOWEST * typical, HIGHEST * typical))
