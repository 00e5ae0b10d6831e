import csv
import json
import shutil
import zipfile

import pytest
import yaml

from casd.engine import checkpoints
from tests.commands.calls import casd_command


def boxes_by_photo(out):
    coco = json.loads((out / "annotations.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    return {
        image["file_name"]: [
            (names[box["category_id"]], box["bbox"], box["score"])
            for box in coco["annotations"]
            if box["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


@pytest.mark.parametrize("folder", ["", "2024/trip"])
def test_a_plain_folder_gets_the_boxes_that_reach_the_threshold(trained, few, tmp_path, folder):
    shutil.copytree(few.parent, tmp_path / "photos" / folder, ignore=shutil.ignore_patterns("*.json"))
    command = "label", trained, tmp_path / "photos", "--format", "coco", "--out", tmp_path / "out"

    def scores(threshold):
        assert casd_command(*command, "--threshold", threshold) == 0
        photos = boxes_by_photo(tmp_path / "out")
        assert len(photos) == 3
        return sorted(score for boxes in photos.values() for *_, score in boxes)

    every = scores(0)
    assert scores(every[-5]) == [score for score in every if score >= every[-5]] != every
    assert scores(1) == []


def test_yolo_holds_photos_out_unless_told_not_to(trained, few, tmp_path):
    command = "label", trained, few, "--format", "yolo", "--out", tmp_path
    assert casd_command(*command) == 0
    index = yaml.safe_load((tmp_path / "data.yaml").read_text())
    train, val = ({path.name for path in (tmp_path / index[split]).iterdir()} for split in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (2, 1, 3)
    assert casd_command(*command, "--val-share", 0) == 0
    assert "val" not in yaml.safe_load((tmp_path / "data.yaml").read_text())
    assert len(list(tmp_path.glob("images/train/*"))) == 3 and not list(tmp_path.glob("*/val/*"))


def test_only_the_photos_to_correct_can_be_exported(trained, scenes, tmp_path):
    assert casd_command("label", trained, scenes, "--format", "coco", "--to-correct", "--out", tmp_path) == 0
    rows = csv.DictReader((tmp_path / "review/to_correct.csv").read_text("utf-8-sig").splitlines())
    assert [row["image"] for row in rows] == list(boxes_by_photo(tmp_path))
    assert 5 <= len(list((tmp_path / "images").iterdir())) == len(boxes_by_photo(tmp_path)) < 12


def test_the_loop_of_labelling_correcting_and_training_again(trained, few, train_arguments, tmp_path, capsys):
    label = "label", trained, few, "--format", "coco"
    assert casd_command(*label, "--out", tmp_path / "first") == 0
    assert casd_command(*train_arguments, "--out", tmp_path / "run", "--boxes", tmp_path / "first") == 2
    assert "model-labelled" in capsys.readouterr().err

    zipfile.ZipFile(tmp_path / "first/review/cvat.zip").extractall(tmp_path / "corrected")
    assert casd_command(*train_arguments, "--out", tmp_path / "run", "--boxes", tmp_path / "corrected") == 2
    path = tmp_path / "corrected/annotations/instances_default.json"
    coco = json.loads(path.read_text())
    [photo] = [image for image in coco["images"] if image["file_name"] == "scene_0001.jpg"]
    box = {"id": 1, "image_id": photo["id"], "category_id": 1, "bbox": [10.5, 20.25, 30, 40]}
    path.write_text(
        json.dumps({"images": [photo], "categories": [{"id": 1, "name": "kite"}], "annotations": [box]})
    )

    assert casd_command(*label, "--out", tmp_path / "second", "--boxes", path) == 0
    kept = {"scene_0001.jpg": [("kite", box["bbox"], 1)]}
    assert boxes_by_photo(tmp_path / "second") == boxes_by_photo(tmp_path / "first") | kept
    assert "scene_0001" not in (tmp_path / "second/review/to_correct.csv").read_text()

    assert casd_command(*train_arguments, "--out", tmp_path / "run", "--boxes", path) == 0
    assert "uses only its tags" not in capsys.readouterr().out
    assert casd_command(*train_arguments[:2], "--out", tmp_path / "run", "--resume") == 0
    assert "kite" in checkpoints.read(tmp_path / "run")["classes"]


def test_training_says_that_the_datas_own_boxes_are_not_used(own_run, train_arguments, capsys):
    assert casd_command(*train_arguments, "--out", own_run, "--resume") == 0
    assert "uses only its tags" in capsys.readouterr().out
