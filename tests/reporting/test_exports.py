import csv
import json
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from detectron2.evaluation.pascal_voc_evaluation import parse_rec
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from casd.data.catalog import load_dataset
from casd.data.dataset import Dataset, TaggedImage
from casd.errors import InputError
from casd.reporting.coco_files import image_entry, write_coco
from casd.reporting.exports import EXPORTS
from casd.reporting.holdout import held_out
from casd.reporting.labels import as_drawn, choose_labels
from casd.reporting.review import photos_to_correct
from tests.evaluation.builders import found, tagged, truth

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


def export_labels(format, out, dataset, detections, thresholds, val_share=0):
    export = EXPORTS[format](out, dataset, val_share)
    labels = [choose_labels(*pair, thresholds) for pair in zip(dataset.images, detections, strict=True)]
    export.write(labels, photos_to_correct(dataset.images, labels), range(len(labels)))
    return sum(len(each.scores) for each in labels)


def write_detections(path, images, classes, detections):
    with path.open("wb") as file:
        write_coco(file, {}, classes, zip(map(image_entry, images), detections, strict=True))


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


def test_a_name_cannot_lead_outside(tmp_path, dataset):
    dataset = Dataset(CLASSES, [replace(dataset.images[0], name="../../a.jpg")])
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


@pytest.mark.parametrize(
    ("format", "file"),
    [("coco", "annotations.json"), ("yolo", "labels/train/x_a.txt"), ("voc", "Annotations/x_a.xml")],
)
def test_an_export_is_replaced_until_someone_corrects_it(tmp_path, dataset, detections, format, file):
    out = tmp_path / "out"
    export_labels(format, out, dataset, detections, THRESHOLDS, val_share=0.5)
    export_labels(format, out, dataset, detections, THRESHOLDS)
    assert not [path for path in out.rglob("*") if path.is_file() and "val" in str(path.relative_to(out))]
    (out / file).write_text("corrected")
    with pytest.raises(InputError, match=file):
        EXPORTS[format](out, dataset)


def test_the_photos_to_label_are_not_exported_over(tmp_path, dataset, detections):
    out = tmp_path / "out"
    export_labels("coco", out, dataset, detections, THRESHOLDS)
    inside = Dataset(CLASSES, [replace(image, path=out / "images" / image.name) for image in dataset.images])
    with pytest.raises(InputError, match="holds the photos"):
        export_labels("coco", out, inside, detections, THRESHOLDS)


def test_untagged_photos_get_their_confident_boxes_and_no_others():
    detections = found((1, 0.9, 0, 0, 9, 9), (0, 0.4, 0, 0, 9, 9))
    assert choose_labels(tagged([])[0], detections, [0.5, 0.5], tagged=False).classes.tolist() == [1]


@pytest.mark.parametrize("format", FORMATS)
def test_drawn_boxes_are_kept_as_drawn(tmp_path, dataset, format):
    drawn = truth((1, 0, 0.25, 2.5, 30.75, 39.5))
    EXPORTS[format](tmp_path / "out", dataset).write([as_drawn(drawn)] * len(NAMES), [], [0])
    [objects] = load_dataset(str(tmp_path / "out")).objects
    np.testing.assert_allclose(objects.boxes, drawn.boxes, atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
def test_held_out_photos_are_not_trained_on(tmp_path, dataset, detections, format):
    export_labels(format, tmp_path / "out", dataset, detections, THRESHOLDS, val_share=0.3)
    train, val = (
        {image.width for image in load_dataset(str(tmp_path / "out"), split=split).images}
        for split in ("train", "val")
    )
    assert (len(train), len(val), len(train | val)) == (5, 2, 7)


def test_holding_out_keeps_copies_together_and_every_class_in_training(dataset):
    images = [*dataset.images, *dataset.images]
    rows = held_out(images, 0.99)
    assert {row % len(NAMES) + k for row in rows for k in (0, len(NAMES))} == rows
    assert {tag for row, image in enumerate(images) if row not in rows for tag in image.tags} == {0, 1, 2}
    assert held_out(images[:1], 0.5) == set()


@pytest.mark.parametrize("format", FORMATS)
def test_a_control_character_leaves_every_file_well_formed(tmp_path, dataset, detections, format):
    out = tmp_path / "out"
    export_labels(format, out, replace(dataset, classes=["a\0b", "c\x1b\n", "\x85"]), detections, THRESHOLDS)
    parsers = {".xml": ElementTree.fromstring, ".json": json.loads, ".yaml": yaml.safe_load}
    for path in out.rglob("*.*"):
        parsers.get(path.suffix, len)(path.read_bytes())
    assert sum(len(rows) for _, rows in READERS[format](out)) == 6


def test_the_editors_get_the_same_boxes(tmp_path, dataset, detections):
    out = tmp_path / "out"
    export_labels("coco", out, dataset, detections, THRESHOLDS)
    expected = dict(read_coco(out))
    tasks = json.loads((out / "review/label_studio_tasks.json").read_text())
    assert len(tasks) == len(NAMES)
    for task in tasks:
        path = out / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))
        for result, (name, x1, y1, x2, y2) in zip(
            task["predictions"][0]["result"], expected[path], strict=True
        ):
            percents = [result["value"][key] for key in ("x", "y", "width", "height")]
            pixels = np.multiply(percents, Image.open(path).size * 2) / 100
            assert pixels == pytest.approx([x1, y1, x2 - x1, y2 - y1])
            assert result["value"]["rectanglelabels"] == [name]
    config = ElementTree.parse(out / "review/label_studio_config.xml")
    assert [label.get("value") for label in config.iter("Label")] == CLASSES

    zipfile.ZipFile(out / "review/cvat.zip").extractall(tmp_path / "cvat")
    coco = COCO(tmp_path / "cvat/annotations/instances_default.json")
    assert len(coco.anns) == 6 and all(each["segmentation"] == [] for each in coco.anns.values())
    for image in coco.imgs.values():
        assert Image.open(tmp_path / "cvat/images/default" / image["file_name"]).width == image["width"]


def test_the_photos_to_correct_are_varied_and_start_with_the_doubtful_class(tmp_path):
    colours = ["red", "lime", "blue", "white", "black"]
    for colour in colours:
        Image.new("RGB", (20, 20), colour).save(tmp_path / f"{colour}.png")
    images = [
        TaggedImage(f"{k}", tmp_path / f"{colour}.png", 20, 20, (label,))
        for label in range(3)
        for k, colour in enumerate(["red"] * 20 + colours)
    ]
    scores = [0.5, 0.9, 0.2]
    labels = [
        choose_labels(image, found((image.tags[0], scores[image.tags[0]], 0, 0, 9, 9)), THRESHOLDS)
        for image in images
    ]
    verdicts = [{"sound": label != 1, "reason": "merged", "advice": ""} for label in range(3)]
    picks = photos_to_correct(images, labels, verdicts)
    assert [pick.label for pick in picks] == [1] * 5 + [2] * 5 + [0] * 5
    assert {images[pick.row].path.stem for pick in picks[:5]} == set(colours)
    assert picks[0].why == "merged"
