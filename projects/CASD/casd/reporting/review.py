"""The lists for a person who checks an export: the photos most worth correcting, and the least certain."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial.distance import cdist

from casd.data.dataset import Dataset, TaggedImage
from casd.data.images import read_image
from casd.progress import progress
from casd.reporting.labels import Labels
from casd.reporting.verdicts import Verdict

PER_CLASS = 5
MOST_CANDIDATES = 100  # of a class; each is decoded
THUMBNAIL = (4, 4)


class Pick(NamedTuple):
    row: int
    label: int  # the class that the photo was picked for
    why: str


def photos_to_correct(
    images: Sequence[TaggedImage], labels: Sequence[Labels], verdicts: Sequence[Verdict] = ()
) -> list[Pick]:
    """About PER_CLASS model-labelled photos of each class, the most doubtful class first.

    A photo counts for every class on it, since it will be boxed completely.
    """
    rows_of, best_scores = defaultdict(list), defaultdict(list)
    for row, found in enumerate(labels):
        for label in [] if found.drawn else np.unique(found.classes).tolist():
            rows_of[label].append(row)
            best_scores[label].append(float(found.scores[found.classes == label].max()))
    doubts = {label: verdict["reason"] for label, verdict in enumerate(verdicts) if not verdict["sound"]}
    order = sorted(rows_of, key=lambda label: (label not in doubts, median(best_scores[label]), label))

    picks: dict[int, Pick] = {}
    counts = Counter[int]()
    for label in progress(order, "Choosing photos to correct", unit="class"):
        if counts[label] >= PER_CLASS:
            continue
        picked = [row for row in rows_of[label] if row in picks]
        others = [row for row in rows_of[label] if row not in picks]
        rows = picked + others[:: len(others) // MOST_CANDIDATES + 1]
        looks = np.stack([_looks(images[row], labels[row], label) for row in rows])
        worth = np.array([1 + np.log(len(labels[row].scores)) for row in rows])  # more boxes teach more
        why = doubts.get(label, f"its typical best score is {median(best_scores[label]):.2f}")
        for index in _representatives(looks, worth, len(picked), PER_CLASS):
            picks[rows[index]] = Pick(rows[index], label, why)
            counts.update(set(labels[rows[index]].classes.tolist()))
    return list(picks.values())


def _looks(image: TaggedImage, found: Labels, label: int) -> np.ndarray:
    """What makes photos of a class differ: their colours, and the size, shape and number of its boxes."""
    photo = read_image(image.path, at_least=THUMBNAIL).resize(THUMBNAIL, Image.Resampling.BOX)
    colours = np.asarray(photo).ravel() / 255
    boxes = found.boxes[found.classes == label]
    sides = (boxes[:, 2:] - boxes[:, :2]) / (image.width, image.height)
    return np.concatenate([colours, np.log(sides).mean(axis=0), [np.log(len(boxes))]])


def _representatives(points: np.ndarray, worth: np.ndarray, given: int, total: int) -> list[int]:
    """Add to the first `given` points, up to `total`, so that every point has a chosen one near it.

    This greedy k-medoids gives typical photos that differ from each other, and never two copies of one.
    """
    distances = cdist(points, points)
    nearest = distances[:given].min(axis=0, initial=distances.max() + 1)
    chosen = []
    for _ in range(total - given):
        gains = (nearest - distances).clip(min=0).sum(axis=1) * worth
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return chosen


def to_correct_table(
    dataset: Dataset, labels: Sequence[Labels], picks: Sequence[Pick], exported: dict[int, str]
) -> bytes:
    rows = [
        (dataset.images[row].name, dataset.classes[label], why, len(labels[row].scores), exported[row])
        for row, label, why in picks
    ]
    return _csv(["image", "picked for", "why", "boxes", "exported as"], rows)


def least_certain_table(dataset: Dataset, labels: Sequence[Labels], exported: dict[int, str]) -> bytes:
    """The model-labelled images, each with its least certain class, the least certain image first."""
    rows = []
    for row, file in exported.items():
        found = labels[row]
        if len(found.scores) and not found.drawn:
            score, tag = min((float(found.scores[found.classes == k].max()), k) for k in set(found.classes))
            rows.append((dataset.images[row].name, dataset.classes[tag], score, len(found.scores), file))
    rows.sort(key=lambda row: row[2])
    return _csv(["image", "least certain tag", "score", "boxes", "exported as"], rows)


def _csv(header: list[str], rows: Iterable[Sequence[object]]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([header, *(map(_inert, row) for row in rows)])
    return table.getvalue().encode("utf-8-sig", errors="backslashreplace")  # Excel needs the byte-order mark


def _inert(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
