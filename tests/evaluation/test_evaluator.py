import json
from dataclasses import astuple, replace

import numpy as np
import pytest
from detectron2.evaluation.pascal_voc_evaluation import voc_eval
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from casd.data.dataset import Dataset
from casd.evaluation import evaluate
from tests.evaluation.builders import boxed, found, tagged, truth

BOX, FAR = (0, 0, 100, 100), (300, 300, 400, 400)
METRICS = ["voc07", "voc", "coco"]


def random_case(seed, metric):
    """Whole-pixel boxes and distinct scores, which Detectron2's rounding leaves alone."""
    rng = np.random.default_rng(seed)
    scores = iter(rng.permutation(999) / 1000 + 0.001)
    objects, detections = [], []
    for _ in range(30):
        corners = rng.integers(10, 60, (rng.integers(5), 2))
        boxes = np.hstack([corners, corners + rng.integers(16, 60, corners.shape)])
        rows = [(rng.integers(2), rng.random() < 0.2, *box) for box in boxes]
        near = [(c if rng.random() < 0.8 else 1 - c, box + rng.integers(-7, 8, 4)) for c, _, *box in rows * 3]
        objects.append(truth(*rows))
        detections.append(found((0, next(scores), *FAR), *[(c, next(scores), *box) for c, box in near]))
    return boxed(*objects, metric=metric), detections


def write_devkit(folder, dataset, detections):
    (folder / "split.txt").write_text("\n".join(map(str, range(len(detections)))))
    lines = {name: [] for name in dataset.classes}
    for i, (objects, each) in enumerate(zip(dataset.objects, detections, strict=True)):
        xml = "".join(
            f"<object><name>{dataset.classes[c]}</name><pose/><truncated>0</truncated>"
            f"<difficult>{int(difficult)}</difficult><bndbox>"
            f"<xmin>{x1 + 1:.0f}</xmin><ymin>{y1 + 1:.0f}</ymin>"
            f"<xmax>{x2:.0f}</xmax><ymax>{y2:.0f}</ymax></bndbox></object>"
            for (x1, y1, x2, y2), c, difficult in zip(*astuple(objects)[:3], strict=True)
        )
        (folder / f"{i}.xml").write_text(f"<annotation>{xml}</annotation>")
        for (x1, y1, x2, y2), c, score in zip(*vars(each).values(), strict=True):
            lines[dataset.classes[c]].append(f"{i} {score:.3f} {x1 + 1} {y1 + 1} {x2} {y2}")
    for name, rows in lines.items():
        (folder / f"{name}.txt").write_text("\n".join(rows))
    return [str(folder / name) for name in ("{}.txt", "{}.xml", "split.txt")]


@pytest.mark.parametrize("metric", ["voc07", "voc"])
@pytest.mark.parametrize("seed", range(3))
def test_voc_ap_agrees_with_detectron2(tmp_path, seed, metric):
    dataset, detections = random_case(seed, metric)
    files = write_devkit(tmp_path, dataset, detections)
    for result in evaluate(dataset, detections).classes:
        aps = [100 * voc_eval(*files, result.name, t / 100, metric == "voc07")[2] for t in range(50, 100, 5)]
        assert 10 < aps[0] < 90
        assert [result.metrics[key] for key in ("AP", "AP50", "AP75")] == pytest.approx(
            [np.mean(aps), aps[0], aps[5]]
        )


def test_coco_ap_agrees_with_a_plain_run_of_pycocotools():
    dataset, detections = random_case(0, "coco")

    def annotations(entries, key):
        return [
            {"image_id": i, "category_id": int(c), "bbox": [x1, y1, x2 - x1, y2 - y1], key: value.item()}
            for i, entry in enumerate(entries)
            for (x1, y1, x2, y2), c, value in zip(*astuple(entry)[:3], strict=True)
        ]

    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": i} for i in range(len(detections))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [
            a | {"id": n, "area": 1} for n, a in enumerate(annotations(dataset.objects, "iscrowd"), 1)
        ],
    }
    coco.createIndex()
    plain = COCOeval(coco, coco.loadRes(annotations(detections, "score")), "bbox")
    plain.evaluate(), plain.accumulate(), plain.summarize()
    metrics = evaluate(dataset, detections).metrics
    assert [metrics["AP"], metrics["AP50"], metrics["AP75"]] == pytest.approx(100 * plain.stats[:3])


@pytest.mark.parametrize("metric", METRICS)
def test_tiny_scores_give_the_same_figures(metric):
    dataset, detections = random_case(1, metric)
    tiny = [replace(each, scores=each.scores * 1e-6) for each in detections]
    assert evaluate(dataset, tiny) == evaluate(dataset, detections)


@pytest.mark.parametrize(
    ("metric", "expected"), [("voc", 25), ("voc07", 100 * 3 / 11), ("coco", 100 * 25.5 / 101)]
)
def test_one_of_two_objects_found_at_second_try(metric, expected):
    dataset = boxed(truth((0, 0, *BOX)), truth((0, 0, *BOX)), metric=metric)
    evaluation = evaluate(dataset, [found((0, 0.9, *FAR)), found((0, 0.8, *BOX))])
    assert evaluation.metrics["AP50"] == pytest.approx(expected)
    assert evaluation.metrics["CorLoc"] == 50
    assert evaluation.classes[0].precision == pytest.approx([0.5] * 51 + [0] * 50)


@pytest.mark.parametrize(("width", "expected"), [(50, 0), (51, 100)])
def test_the_overlap_must_exceed_a_half(width, expected):
    metrics = evaluate(boxed(truth((0, 0, *BOX))), [found((0, 1, 0, 0, width, 100))]).metrics
    assert metrics["AP50"] == metrics["CorLoc"] == expected


@pytest.mark.parametrize("metric", METRICS)
def test_difficult_objects_count_neither_way(metric):
    dataset = boxed(truth((0, 1, *BOX), (0, 1, *FAR)), truth((0, 0, *BOX)), metric=metric)
    evaluation = evaluate(dataset, [found((0, 0.9, *BOX), (0, 0.8, *BOX)), found((0, 0.1, *BOX))])
    assert evaluation.metrics["AP"] == pytest.approx(100)
    assert evaluation.metrics["CorLoc"] == 100
    assert {kind: count for kind, count in evaluation.errors.items() if count} == {"correct": 1}


def test_corloc_looks_only_at_the_top_box():
    dataset = boxed(truth((0, 0, *BOX)))
    assert evaluate(dataset, [found((0, 0.9, *FAR), (0, 0.8, *BOX))]).metrics["CorLoc"] == 0


@pytest.mark.parametrize("metric", METRICS)
def test_a_class_with_no_object_is_left_out_and_named(metric):
    dataset = boxed(truth((0, 0, *BOX)), classes=["007", "金鱼"], metric=metric)
    evaluation = evaluate(dataset, [found((0, 0.5, *BOX), (1, 0.9, *FAR))])
    assert list(evaluation.metrics.values()) == pytest.approx([100] * 5)
    assert evaluation.left_out == ["金鱼"]
    assert evaluation.table().splitlines()[2].split() == ["007", *["100.0"] * 5]
    assert evaluation.table().endswith("no object: 金鱼")


@pytest.mark.parametrize("metric", METRICS)
def test_no_detections_score_zero(metric):
    evaluation = evaluate(boxed(truth((0, 0, *BOX)), truth(), metric=metric), [found(), found()])
    assert evaluation.metrics == {"AP": 0, "AP50": 0, "AP75": 0, "CorLoc": 0, "TagAP": 50}
    assert evaluation.errors["missed"] == 1


@pytest.mark.parametrize(
    ("box", "kind"),
    [
        ((0, 0, 90, 100), "duplicate"),
        ((0, 0, 220, 100), "several"),
        ((10, 10, 50, 50), "part"),
        ((0, 0, 110, 250), "loose"),
        (FAR, "wrong class"),
        ((0, 300, 100, 400), "background"),
    ],
)
def test_each_kind_of_error(box, kind):
    dataset = boxed(truth((0, 0, *BOX), (0, 0, 120, 0, 220, 100), (1, 0, *FAR)))
    evaluation = evaluate(dataset, [found((0, 0.9, *BOX), (0, 0.8, *box), (0, 0.1, 450, 450, 460, 460))])
    counted = {key: count for key, count in evaluation.classes[0].errors.items() if count}
    assert counted == {"correct": 1, kind: 1, "missed": 1}
    assert kind in evaluation.table()


def test_tags_alone_give_tag_ap_from_each_images_best_box():
    dataset = Dataset(["cat", "dog"], tagged([0], [], [0], []))
    detections = [
        found((0, 0.9, *BOX), (0, 0.1, *FAR)),
        found((0, 0.5, *BOX)),
        found((0, 0.4, *BOX)),
        found(),
    ]
    evaluation = evaluate(dataset, detections)
    assert evaluation.metrics == {"TagAP": pytest.approx(100 * (1 + 2 / 3) / 2)}
    assert evaluation.table().endswith("no tagged image: dog")


def test_the_json_is_strict_even_with_nothing_to_score():
    empty = evaluate(boxed(truth()), [found()]).as_json()
    assert empty["metrics"]["AP"] is None and empty["left_out"] == ["cat", "dog"]
    full = evaluate(*random_case(0, "voc"))
    assert json.loads(json.dumps(full.as_json(), allow_nan=False))["metrics"] == full.metrics


def test_a_photo_with_a_boxless_tag_counts_for_tags_only():
    box = (0, 0, 50, 50)
    dataset = boxed(truth((0, 0, *box)), replace(truth(), complete=False))
    evaluation = evaluate(dataset, [found((0, 0.5, *box)), found((0, 0.9, *box))])
    assert (evaluation.metrics["AP50"], evaluation.metrics["TagAP"]) == (100, 50)
    assert "a tag with no box: 1" in evaluation.table()
