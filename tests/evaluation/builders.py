"""Short ways to write data sets and detections by hand."""

from pathlib import Path

import numpy as np

from casd.data.dataset import Dataset, Detections, Objects, TaggedImage


def found(*rows):
    """Each row is class, score, x1, y1, x2, y2."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    table = table[np.argsort(-table[:, 1], kind="stable")]
    return Detections(table[:, 2:], table[:, 0].astype(np.int64), table[:, 1])


def truth(*rows):
    """Each row is class, difficult, x1, y1, x2, y2."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Objects(table[:, 2:], table[:, 0].astype(np.int64), table[:, 1].astype(bool))


def tagged(*tags):
    return [TaggedImage(f"{i}.jpg", Path(f"{i}.jpg"), 500, 500, tuple(each)) for i, each in enumerate(tags)]


def boxed(*objects, classes=("cat", "dog"), metric="voc"):
    tags = [np.unique(each.classes[~each.difficult]).tolist() for each in objects]
    return Dataset(list(classes), tagged(*tags), list(objects), metric)
