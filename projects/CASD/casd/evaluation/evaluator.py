"""Score a data set's detections with every measure that its annotations allow."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from casd.data.dataset import Dataset, Detections, Metric, tag_matrix
from casd.evaluation.breakdown import error_breakdown
from casd.evaluation.coco import coco_ap
from casd.evaluation.overlaps import by_class, detection_rows, object_rows
from casd.evaluation.results import ClassResult, Evaluation
from casd.evaluation.tags import best_scores, tag_ap
from casd.evaluation.voc import corloc, voc_ap


def evaluate(dataset: Dataset, detections: Sequence[Detections]) -> Evaluation:
    """`detections` holds one entry for each of the data set's images, in its class indices."""
    if len(detections) != len(dataset.images):
        raise ValueError(f"{len(dataset.images)} images, but detections for {len(detections)}")
    num_classes = len(dataset.classes)
    scores, tagged = best_scores(detections, num_classes), tag_matrix(dataset.images, num_classes)
    results = list(map(_score_tags, dataset.classes, scores.T, tagged.T, strict=True))
    if dataset.objects is None:
        return Evaluation(_means(results, ["TagAP"]), results, metric=None)

    complete = [row for row, objects in enumerate(dataset.objects) if objects.complete]
    truth = [dataset.objects[row] for row in complete]
    found = by_class(detection_rows(truth, [detections[row] for row in complete]), num_classes)
    objects = by_class(object_rows(truth), num_classes)
    results = [_score_boxes(result, found[c], objects[c], dataset.metric) for c, result in enumerate(results)]
    means = _means(results, ["AP", "AP50", "AP75", "CorLoc", "TagAP"])
    return Evaluation(means, results, dataset.metric, len(detections) - len(complete), dataset.model_labelled)


def _score_tags(name: str, scores: np.ndarray, tagged: np.ndarray) -> ClassResult:
    metrics = {"TagAP": 100 * tag_ap(scores, tagged)} if tagged.any() else {}
    return ClassResult(name, images=int(tagged.sum()), metrics=metrics)


def _score_boxes(result: ClassResult, found: np.ndarray, objects: np.ndarray, metric: Metric) -> ClassResult:
    if objects["difficult"].all():
        return result
    aps, precision = (
        coco_ap(found, objects) if metric == "coco" else voc_ap(found, objects, metric == "voc07")
    )
    shares = {"AP": aps.mean(), "AP50": aps[0], "AP75": aps[5], "CorLoc": corloc(found, objects)}
    return replace(
        result,
        objects=int(np.count_nonzero(~objects["difficult"])),
        metrics={key: 100 * float(share) for key, share in shares.items()} | result.metrics,
        errors=error_breakdown(found, objects),
        precision=precision.tolist(),
    )


def _means(results: list[ClassResult], keys: list[str]) -> dict[str, float]:
    return {key: fmean([r.metrics[key] for r in results if key in r.metrics] or [math.nan]) for key in keys}
