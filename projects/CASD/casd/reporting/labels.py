"""From an image's detections to its labels, and the list of labels that a person should check."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from casd.data.dataset import Dataset, Detections, TaggedImage


def choose_labels(image: TaggedImage, found: Detections, thresholds: Sequence[float]) -> Detections:
    """The best box of every tag and its confident others, in whole pixels, which every format can hold.

    A tag with no box at all gets the whole image and a score of 0: left out, it would teach that the
    class is absent.
    """
    tags = np.array(image.tags, np.int64)
    boxes = np.vstack(
        [found.boxes.reshape(-1, 4), np.tile([0, 0, image.width, image.height], (len(tags), 1))]
    )
    classes, scores = np.append(found.classes, tags), np.append(found.scores, np.zeros(len(tags), np.float32))

    keep = (scores >= np.array(thresholds)[classes]) & (scores > 0)
    keep[np.unique(classes, return_index=True)[1]] = True
    keep &= np.isin(classes, tags)

    size = np.array([image.width, image.height])
    starts = boxes[keep, :2].round().clip(0, size - 1)
    ends = boxes[keep, 2:].round().clip(starts + 1, size)
    return Detections(np.hstack([starts, ends]).astype(np.float32), classes[keep], scores[keep])


def review_table(dataset: Dataset, labels: Sequence[Detections], exported: Sequence[str]) -> bytes:
    """A CSV file of the tagged images, each with its least certain tag, the least certain image first."""
    rows = []
    for image, found, file in zip(dataset.images, labels, exported, strict=True):
        if image.tags:
            score, tag = min((float(found.scores[found.classes == tag].max()), tag) for tag in image.tags)
            rows.append(
                (_as_text(image.name), _as_text(dataset.classes[tag]), score, len(found.scores), file)
            )
    table = io.StringIO()
    writer = csv.writer(table, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["image", "least certain tag", "score", "boxes", "exported as"])
    writer.writerows(sorted(rows, key=lambda row: row[2]))
    return table.getvalue().encode("utf-8-sig", errors="backslashreplace")  # Excel needs the byte-order mark


def _as_text(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
