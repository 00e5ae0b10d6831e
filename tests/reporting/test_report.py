import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from casd.data.dataset import Dataset
from casd.evaluation import evaluate
from casd.reporting.charts import MOST_POINTS, loss_charts
from casd.reporting.gallery import galleries
from casd.reporting.report import write_report
from tests.evaluation.builders import boxed, found, tagged, truth

BOX = (10, 20, 110, 220)
MARKUP = '"><script>alert(1)</script>'


@pytest.fixture
def with_photos(tmp_path):
    path = tmp_path / "photo.jpg"
    Image.new("RGB", (20, 20), "teal").save(path)
    return lambda images, **changes: [replace(image, path=path, **changes) for image in images]


def page(folder, dataset, detections, **more):
    write_report(
        folder / "report.html",
        title=MARKUP,
        dataset=dataset,
        detections=detections,
        evaluation=evaluate(dataset, detections),
        thresholds=[0.5] * len(dataset.classes),
        metrics_file=folder / "metrics.json",
        explain=lambda image, label: {MARKUP: np.eye(3), "flat": np.full((1, 1), np.nan)},
        **more,
    )
    return (folder / "report.html").read_text("utf-8")


def test_the_page_is_whole_self_contained_and_escaped(tmp_path, with_photos):
    dataset = boxed(truth((0, 0, *BOX)), truth((0, 0, *BOX)), classes=[MARKUP, "金鱼"])
    dataset = replace(dataset, images=with_photos(dataset.images, name=MARKUP + "\udcff"))
    (tmp_path / "metrics.json").write_text('{"iteration": 0, "loss_mil": 0.0}\n')
    html = page(tmp_path, dataset, [found((0, 0.9, *BOX)), found()])
    assert "<script" not in html and "&lt;script&gt;" in html
    for text in ["AP50<b>50.0</b>", "loss_mil", "Precision at", "<b>1</b> missed", "金鱼", "no box", "flat"]:
        assert text in html
    assert 'class="best" d="M10.0 20.0H110.0V220.0H10.0Z"' in html
    assert set(re.findall(r'(?:src="|href="|url\()(#|\w*)', html)) == {"#", "data"}


def test_tags_alone_give_a_page_without_box_figures(tmp_path, with_photos):
    html = page(tmp_path, Dataset(["cat"], with_photos(tagged([0], []))), [found((0, 0.9, *BOX))] * 2)
    assert "TagAP<b>50.0</b>" in html and "not tagged" in html
    assert "AP50" not in html and "Training losses" not in html


def test_a_gallery_shows_both_ends_and_explains_a_tagged_image(with_photos):
    dataset = Dataset(["cat"], with_photos(tagged([], *[[0]] * 9, [])))
    detections = [found((0, 1 - number / 20, *BOX)) for number in range(11)]
    [gallery] = galleries(dataset, detections, [0.5], lambda image, label: {})
    assert [card.image for card in gallery.most_confident] == dataset.images[:4]
    assert [card.image for card in gallery.least_confident] == dataset.images[9:5:-1]
    assert gallery.explained.image == dataset.images[1]


def test_many_classes_get_two_photos_each_and_few_get_maps(with_photos):
    dataset = Dataset(list(map(str, range(200))), with_photos(tagged(*[range(200)] * 9)))
    detections = [found(*[(label, 0.5, *BOX) for label in range(200)])] * 9
    shown = galleries(dataset, detections, [0.5] * 200, lambda image, label: {"map": np.eye(2)})
    assert {(len(each.most_confident), len(each.least_confident)) for each in shown} == {(1, 1)}
    assert sum(len(each.maps) for each in shown) == 24


def test_loss_curves_survive_a_kill_and_a_resume(tmp_path):
    lines = [
        '{"iteration": 4, "loss_mil": 2.0, "time": 9}',
        '{"iteration": 9, "loss_mil": 7.0, "loss_iw": NaN}',
        '{"iteration": 14, "loss_m',
        '{"iteration": 9, "loss_mil": 1.0}',
        '{"iteration": 10, "bbox/AP": 50}',
    ]
    (tmp_path / "metrics.json").write_text("\n".join(lines))
    [(name, chart)] = loss_charts(tmp_path / "metrics.json").items()
    assert (name, chart.right, chart.top) == ("loss_mil", 10, 2)
    assert chart.points.split()[:2] == ["50,0", "100,50"]


def test_a_long_log_is_averaged_down(tmp_path):
    (tmp_path / "metrics.json").write_text(
        "\n".join(f'{{"iteration": {i}, "loss_mil": 1}}' for i in range(999))
    )
    assert len(set(loss_charts(tmp_path / "metrics.json")["loss_mil"].points.split())) == MOST_POINTS


def test_the_verdict_takes_the_place_of_tag_ap_as_the_headline(tmp_path, with_photos):
    dataset = Dataset(["cat", "dog"], with_photos(tagged([0], [1])))
    verdicts = [
        {"sound": True, "reason": "", "advice": ""},
        {"sound": False, "reason": MARKUP, "advice": "Draw."},
    ]
    html = page(tmp_path, dataset, [found((0, 0.9, *BOX))] * 2, verdicts=verdicts)
    top = html[: html.index('id="classes"')]
    assert "1 of 2 classes look sound." in top and "<b>dog</b>" in top and "Draw." in top
    assert "TagAP" not in top and "<script" not in html
