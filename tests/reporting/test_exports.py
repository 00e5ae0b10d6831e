import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from detectron2.evaluation.pascal_voc_evaluation import parse_rec
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from casd.data.dataset import Dataset, TaggedImage
from casd.errors import InputError
from casd.reporting.exports import export_labels, write_detections
from casd.reporting.labels import choose_labels
from tests.evaluation.builders import found, tagged

CLASSES = ["no", "金鱼 & <co>", "=1+1"]
NAMES = ["a.jpg", "a.png", "A.JPG", "x/a.jpg", "x_a.jpg", "images/été 1.webp", "=cmd.tif"]
FORMATS = ["coco", "yolo", "voc"]
THRESHOLDS = [0.5] * 3


@pytest.fixture
def dataset(tmp_path):
    images = []
    for number, name in enumerate(NAMES):
        path = tmp_path / f"{number}{Path(name).suffix}"
        Image.new("RGB", (60 + number, 40), "red").save(path)
        images.append(TaggedImage(name, path, 60 + number, 40, tags=(number % 3,) if number else ()))
    return Dataset(CLASSES, images)


@pytest.fixture
def detections():
    return [found((number % 3, 0.9 - number / 10, number, 2.2, 30.8, 40)) for number in range(len(NAMES))]


def read_coco(out):
    coco = COCO(out / "annotations.json")
    for number, image in coco.imgs.items():
        rows = [(coco.cats[each["category_id"]]["name"], *each["bbox"]) for each in coco.imgToAnns[number]]
        yield out / "images" / image["file_name"], [(name, x, y, x + w, y + h) for name, x, y, w, h in rows]


def read_yolo(out):
    index = yaml.safe_load((out / "data.yaml").read_bytes())
    for path in (out / index["train"]).iterdir():
        text = Path("/labels/".join(str(path).rsplit("/images/", 1))).with_suffix(".txt").read_text()
        rows = np.array(text.split(), float).reshape(-1, 5) * [1, *Image.open(path).size * 2]
        boxes = [(c, *np.round([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 4)) for c, x, y, w, h in rows]
        yield path, [(index["names"][int(c)], *box) for c, *box in boxes]


def read_voc(out):
    for stem in (out / "ImageSets/Main/train.txt").read_text().split():
        objects = parse_rec(str(out / f"Annotations/{stem}.xml"))
        rows = [(each["name"], *np.subtract(each["bbox"], [1, 1, 0, 0])) for each in objects]
        yield out / f"JPEGImages/{stem}.jpg", rows


READERS = {"coco": read_coco, "yolo": read_yolo, "voc": read_voc}


def test_detections_keep_their_exact_boxes_and_scores(tmp_path):
    detections = [found(), found((1, 1.2345678e-7, 0.5, 1, 10.25, 21)), found(), found((0, 0.5, 0, 0, 1, 1))]
    write_detections(tmp_path / "d.json", tagged([], [], [], []), CLASSES, detections)
    coco = COCO(tmp_path / "d.json")
    assert coco.imgs[2] == {"id": 2, "file_name": "1.jpg", "width": 500, "height": 500}
    assert [each["image_id"] for each in coco.anns.values()] == [2, 4]
    assert coco.cats[coco.anns[1]["category_id"]]["name"] == CLASSES[1]
    assert coco.anns[1]["bbox"] == [0.5, 1, 9.75, 20]
    assert coco.anns[1]["score"] == float(np.float32(1.2345678e-7))


def test_no_detections_are_still_json(tmp_path):
    write_detections(tmp_path / "d.json", [], CLASSES, [])
    assert json.loads((tmp_path / "d.json").read_text())["annotations"] == []


def test_labels_are_the_best_box_of_every_tag_and_the_confident_others():
    rows = [(3, 0.99), (0, 0.9), (0, 0.6), (0, 0.4), (1, 0.1), (1, 0.05)]
    detections = found(*[(label, score, -3, 499.9, 9, 500) for label, score in rows])
    labels = choose_labels(tagged([0, 1, 2])[0], detections, [0.5] * 4)
    assert labels.classes.tolist() == [0, 0, 1, 2]
    assert labels.scores == pytest.approx([0.9, 0.6, 0.1, 0])
    assert labels.boxes.tolist() == [[0, 499, 9, 500]] * 3 + [[0, 0, 500, 500]]


@pytest.mark.parametrize("format", FORMATS)
def test_loaders_read_back_the_same_boxes(tmp_path, dataset, detections, format):
    assert export_labels(format, tmp_path / "out", dataset, detections, THRESHOLDS) == 6
    exported = dict(READERS[format](tmp_path / "out"))
    by_width = {Image.open(path).width: rows for path, rows in exported.items()}
    assert by_width == {60: []} | {60 + n: [(CLASSES[n % 3], n, 2, 31, 40)] for n in range(1, 7)}
    assert format == "coco" or len({path.stem.lower() for path in exported}) == len(NAMES)


@pytest.mark.parametrize("format", FORMATS)
def test_a_turned_photo_is_exported_upright_and_a_plain_one_untouched(tmp_path, dataset, format):
    sideways, exif = Image.new("RGB", (40, 60)), Image.Exif()
    sideways.paste("white", (0, 0, 40, 30))
    exif[ExifTags.Base.Orientation] = 6
    sideways.save(dataset.images[0].path, exif=exif)
    export_labels(format, tmp_path / "out", dataset, [found()] * len(NAMES), THRESHOLDS)
    paths = {Image.open(path).size: path for path, _ in READERS[format](tmp_path / "out")}
    upright = Image.open(paths[60, 40])
    assert not upright.getexif()
    assert upright.getpixel((5, 20))[0] < 9 and upright.getpixel((55, 20))[0] > 246
    assert paths[63, 40].read_bytes() == dataset.images[3].path.read_bytes()


def test_the_review_list_starts_with_the_least_certain_and_holds_no_formula(tmp_path, dataset, detections):
    export_labels("yolo", tmp_path / "out", dataset, detections, THRESHOLDS)
    rows = list(
        csv.DictReader((tmp_path / "out/review/least_certain.csv").read_text("utf-8-sig").splitlines())
    )
    assert [row["image"] for row in rows] == ["'=cmd.tif", *NAMES[5:0:-1]]
    assert rows[1]["least certain tag"] == "'=1+1"
    assert all((tmp_path / "out" / row["exported as"]).exists() for row in rows)


@pytest.mark.parametrize("name", ["../../a.jpg", "{tmp}/a.jpg"])
def test_a_name_cannot_lead_outside(tmp_path, dataset, name):
    dataset = Dataset(CLASSES, [replace(dataset.images[0], name=name.format(tmp=tmp_path))])
    before = set(tmp_path.iterdir())
    with pytest.raises(InputError, match="outside"):
        export_labels("coco", tmp_path / "out", dataset, [found()], THRESHOLDS)
    export_labels("voc", tmp_path / "out", dataset, [found()], THRESHOLDS)
    assert set(tmp_path.iterdir()) - before == {tmp_path / "out"}


def test_a_link_cannot_lead_outside(tmp_path, dataset, detections):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/labels").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside"):
        export_labels("yolo", tmp_path / "out", dataset, detections, THRESHOLDS)


def test_earlier_labels_and_the_photos_are_not_overwritten(tmp_path, dataset, detections):
    out = tmp_path / "out"
    export_labels("coco", out, dataset, detections, THRESHOLDS)
    with pytest.raises(InputError, match="already holds"):
        export_labels("coco", out, dataset, detections, THRESHOLDS)
    (out / "annotations.json").unlink()
    inside = Dataset(CLASSES, [replace(image, path=out / "images" / image.name) for image in dataset.images])
    with pytest.raises(InputError, match="holds the photos"):
        export_labels("coco", out, inside, detections, THRESHOLDS)
