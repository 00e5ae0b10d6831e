"""From an image's detections, or its drawn boxes, to its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from casd.data.dataset import Detections, Objects, TaggedImage


@dataclass(frozen=True)
class Labels(Detections):
    """The boxes that one image is exported with."""

    difficult: np.ndarray  # (n,) bool
    drawn: bool = False  # by a person, and not by the model


def as_drawn(objects: Objects) -> Labels:
    scores = np.ones(len(objects.classes), np.float32)
    return Labels(objects.boxes, objects.classes, scores, objects.difficult, drawn=True)


def choose_labels(
    image: TaggedImage, found: Detections, thresholds: Sequence[float], tagged: bool = True
) -> Labels:
    """The confident boxes, in whole pixels, which every format can hold.

    Where the data is `tagged`, only the image's tags get boxes, and each gets its best one at least. A tag
    with no box at all gets the whole image and a score of 0: left out, it would teach that the class is
    absent.
    """
    tags = np.array(image.tags, np.int64)
    boxes = np.vstack(
        [found.boxes.reshape(-1, 4), np.tile([0, 0, image.width, image.height], (len(tags), 1))]
    )
    classes, scores = np.append(found.classes, tags), np.append(found.scores, np.zeros(len(tags), np.float32))

    keep = (scores >= np.array(thresholds)[classes]) & (scores > 0)
    if tagged:
        keep[np.unique(classes, return_index=True)[1]] = True
        keep &= np.isin(classes, tags)

    size = np.array([image.width, image.height])
    starts = boxes[keep, :2].round().clip(0, size - 1)
    ends = boxes[keep, 2:].round().clip(starts + 1, size)
    pixels = np.hstack([starts, ends]).astype(np.float32)
    return Labels(pixels, classes[keep], scores[keep], difficult=np.zeros(len(pixels), bool))
