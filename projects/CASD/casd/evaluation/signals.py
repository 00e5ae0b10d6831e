"""Signs of how well a run has learnt each class, which need no annotated box."""

from collections.abc import Sequence

import numpy as np

from casd.data.dataset import Detections, Objects, TaggedImage, tag_matrix
from casd.data.seeds import DRAWN, Seeds
from casd.evaluation.overlaps import MOSTLY, box_areas, by_class, detection_rows, intersections, object_rows
from casd.evaluation.tags import best_scores, tag_ap
from casd.evaluation.voc import voc_ap


def class_signals(
    images: Sequence[TaggedImage], seeds: Sequence[Seeds], detections: Sequence[Detections], num_classes: int
) -> list[dict[str, float]]:
    tagged, scores = tag_matrix(images, num_classes), best_scores(detections, num_classes)
    objects = [Objects(one.boxes, one.classes, ~one.sure) for one in seeds]
    found = by_class(detection_rows(objects, detections), num_classes)
    wanted = by_class(object_rows(objects), num_classes)
    areas = np.array([image.width * image.height for image in images])
    together = tagged.T.astype(float) @ tagged
    classes = np.concatenate([one.classes[one.sure] for one in seeds])
    tangled = np.concatenate([_tangled(one) for one in seeds])
    is_drawn = np.array([one.origin == DRAWN for one in seeds])
    signals = []
    for k in range(num_classes):
        sure = wanted[k][~wanted[k]["difficult"]]
        if not len(sure):
            signals.append({"photos": 0.0, "agreement": 0.0})
            continue
        aps = voc_ap(found[k], wanted[k], False)[0]
        shares = box_areas(sure["box"]) / areas[sure["image"]]
        signals.append(
            {
                "photos": float(together[k, k]),
                "drawn": float(tagged[is_drawn, k].sum()),
                "agreement": float(aps[0]),
                "tight": float(aps.mean()),
                "fill": float(np.mean(shares > 0.6)),
                "size": float(np.median(shares)),
                "spread": float(np.log(shares).std()),
                "company": float(np.delete(together[k], k).max(initial=0) / together[k, k]),
                "tangle": float(tangled[classes == k].mean()),
                "doubt": float(wanted[k]["difficult"].mean()),
                "score": float(np.median(scores[tagged[:, k], k])),
                "tag": tag_ap(scores[:, k], tagged[:, k]),
            }
        )
    return signals


def _tangled(seeds: Seeds) -> np.ndarray:
    boxes = seeds.boxes[seeds.sure]
    is_inside = intersections(boxes, boxes) > MOSTLY * box_areas(boxes)
    np.fill_diagonal(is_inside, False)
    return (is_inside | is_inside.T).any(1)
