"""COCO's AP through pycocotools, for one class. `found` and `objects` are its rows from overlaps.py."""

import io
from contextlib import redirect_stdout

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_ap(found: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The AP at IoU 0.5, 0.55, ... 0.95, and the precision at 101 recalls for IoU 0.5."""
    # One class at a time, on the images that concern it: COCOeval visits every pair of image and class.
    images = np.union1d(found["image"], objects["image"]).tolist()
    with redirect_stdout(io.StringIO()):
        truth = _as_coco(images, objects, "iscrowd", objects["difficult"])
        scorer = COCOeval(truth, _as_coco(images, found, "score", found["score"]), "bbox")
        scorer.params.areaRng, scorer.params.maxDets = [[0, np.inf]], [100]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][:, :, 0, 0, 0]
    return precision.mean(axis=1), precision[0]


def _as_coco(images: list[int], rows: np.ndarray, key: str, values: np.ndarray) -> COCO:
    columns = zip(rows["image"].tolist(), rows["box"].tolist(), values.tolist(), strict=True)
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": 1,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            key: value,
        }
        for number, (image, (x1, y1, x2, y2), value) in enumerate(columns, start=1)
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in images],
        "categories": [{"id": 1}],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
