"""Signs of how well a run has learnt each class, which need no annotated box."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from casd.data.dataset import Detections, Objects, TaggedImage, tag_matrix
from casd.data.seeds import DRAWN, Seeds
from casd.evaluation.overlaps import MOSTLY, box_areas, by_class, detection_rows, intersections, object_rows
from casd.evaluation.voc import voc_ap

FILLING = 0.6  # of a photo's area


class Signals(TypedDict):
    photos: int  # that have its tag
    drawn: int  # of those, with drawn boxes
    company: float  # the largest share of them that also have one other tag
    size: float  # its median seed, as a share of the photo's area
    fill: float  # the share of its seeds that fill their photo
    tangle: float  # the share of its seeds that hold another seed, or lie in one
    agreement: float  # the detector's AP50, with the seeds taken for the truth


def class_signals(
    images: Sequence[TaggedImage],
    seeds: Sequence[Seeds],
    detections: Mapping[int, Detections],
    num_classes: int,
) -> list[Signals]:
    """`detections` are those of some of the images, by row."""
    tagged = tag_matrix(images, num_classes)
    together = tagged.T.astype(np.float32) @ tagged
    np.fill_diagonal(together, 0)
    is_drawn = np.array([one.origin == DRAWN for one in seeds])

    classes = np.concatenate([one.classes[one.sure] for one in seeds])
    is_tangled = np.concatenate([_is_tangled(one.boxes[one.sure]) for one in seeds])
    sizes = np.concatenate(
        [box_areas(one.boxes[one.sure]) / (i.width * i.height) for i, one in zip(images, seeds, strict=True)]
    )
    agreements = _agreements([seeds[row] for row in detections], list(detections.values()), num_classes)

    def signals_of(label: int) -> Signals:
        photos, is_own = int(tagged[:, label].sum()), classes == label
        count = max(int(is_own.sum()), 1)
        return Signals(
            photos=photos,
            drawn=int(tagged[is_drawn, label].sum()),
            company=float(together[label].max()) / max(photos, 1),
            size=float(np.median(sizes[is_own])) if is_own.any() else 0.0,
            fill=float((sizes[is_own] > FILLING).sum()) / count,
            tangle=float(is_tangled[is_own].sum()) / count,
            agreement=agreements[label],
        )

    return list(map(signals_of, range(num_classes)))


def _agreements(seeds: Sequence[Seeds], detections: Sequence[Detections], num_classes: int) -> list[float]:
    objects = [Objects(one.boxes, one.classes, ~one.sure) for one in seeds]
    found = by_class(detection_rows(objects, detections), num_classes)
    wanted = by_class(object_rows(objects), num_classes)
    return [
        0.0 if rows["difficult"].all() else float(voc_ap(boxes, rows, eleven_points=False)[0][0])
        for boxes, rows in zip(found, wanted, strict=True)
    ]


def _is_tangled(boxes: np.ndarray) -> np.ndarray:
    is_inside = intersections(boxes, boxes) > MOSTLY * box_areas(boxes)
    np.fill_diagonal(is_inside, False)
    return (is_inside | is_inside.T).any(1)
