"""What went wrong in one class. `found` and `objects` are its rows from overlaps.py."""

import numpy as np

from casd.evaluation.voc import true_positives

# In the order they are tested: a detection is of the first kind that fits.
KINDS = ("correct", "duplicate", "several", "part", "wrong class", "loose", "background")
TOUCHING = 0.1  # the IoU below which a box has nothing to do with an object


def error_breakdown(found: np.ndarray, objects: np.ndarray) -> dict[str, int]:
    """Sort the top detections, as many as there are objects, into KINDS, and count the objects missed.

    An object is missed when no detection finds it, however low its score.
    """
    count = int(np.count_nonzero(~objects["difficult"]))
    on_difficult = found["difficult"] & ((found["iou"] > 0.5) | found["inside"])
    top = found[~on_difficult][:count]
    fits = [
        true_positives(top),
        top["iou"] > 0.5,
        top["covers"] > 1,
        top["inside"],
        top["other_iou"] > np.maximum(top["iou"], TOUCHING),
        (top["iou"] > TOUCHING) | (top["covers"] > 0),
        np.ones(len(top), bool),
    ]
    counts = np.bincount(np.argmax(fits, axis=0), minlength=len(KINDS)).tolist()
    return dict(zip(KINDS, counts, strict=True)) | {"missed": count - int(true_positives(found).sum())}
