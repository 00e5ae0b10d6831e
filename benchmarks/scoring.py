"""Scoring detections, against Detectron2's VOC evaluator."""

from pathlib import Path

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import PascalVOCDetectionEvaluator
from detectron2.structures import Boxes, Instances

from benchmarks.bench import VOC_SIZE, Bench
from benchmarks.measure import peak_memory, report, seconds
from benchmarks.steps import random_boxes
from casd.compat import silence_telemetry
from casd.data.dataset import Dataset, Detections, Objects, TaggedImage
from casd.evaluation import evaluate

CLASSES = [f"class{c}" for c in range(20)]
OBJECT = (
    "<object><name>{}</name><pose>Left</pose><truncated>0</truncated><difficult>0</difficult>"
    "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def scoring(bench: Bench) -> None:
    """AP at ten IoU thresholds, for 5,000 images with 100 detections each."""
    rng = np.random.default_rng(0)
    images, objects, detections = [], [], []
    for number in range(bench.count(5000, 5000, quick=40)):
        boxes, classes = random_boxes(100, VOC_SIZE, rng).round(), rng.integers(len(CLASSES), size=100)
        tags = tuple(np.unique(classes[:3]).tolist())
        images.append(TaggedImage(str(number), Path(), *VOC_SIZE, tags))
        objects.append(Objects(boxes[:3], classes[:3], np.zeros(3, bool)))
        found = (boxes + rng.normal(0, 2, boxes.shape)).astype(np.float32)
        detections.append(Detections(found, classes, -np.sort(-rng.random(100, np.float32))))

    dataset, results = Dataset(CLASSES, images, objects, "voc07"), []
    ours = seconds(lambda: results.append(evaluate(dataset, detections).metrics), repeats=3)
    report("ours, with CorLoc and errors", ours, f"AP50 {results[-1]['AP50']:.1f}", peak_memory())

    _write_voc(bench.folder, objects)
    MetadataCatalog.get("scored").set(
        dirname=str(bench.folder), split="test", year=2007, thing_classes=CLASSES
    )
    stock = seconds(lambda: results.append(_stock_scores("scored", detections)))
    report("Detectron2's", stock, f"AP50 {results[-1]['AP50']:.1f}", f"{stock / ours:.1f}x ours")


def _write_voc(folder: Path, objects: list[Objects]) -> None:
    (folder / "Annotations").mkdir()
    (folder / "ImageSets/Main").mkdir(parents=True)
    (folder / "ImageSets/Main/test.txt").write_text("\n".join(map(str, range(len(objects)))))
    for number, one in enumerate(objects):
        rows = zip(one.classes, one.boxes.astype(int) + np.array([1, 1, 0, 0]), strict=True)
        body = "".join(OBJECT.format(CLASSES[c], *box) for c, box in rows)
        (folder / f"Annotations/{number}.xml").write_text(f"<annotation>{body}</annotation>")


def _stock_scores(name: str, detections: list[Detections]) -> dict[str, float]:
    silence_telemetry()
    evaluator = PascalVOCDetectionEvaluator(name)
    evaluator.reset()
    for number, found in enumerate(detections):
        instances = Instances(
            VOC_SIZE[::-1],
            pred_boxes=Boxes(torch.tensor(found.boxes)),
            scores=torch.tensor(found.scores),
            pred_classes=torch.tensor(found.classes),
        )
        evaluator.process([{"image_id": str(number)}], [{"instances": instances}])
    return evaluator.evaluate()["bbox"]
