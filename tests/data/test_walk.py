import json
import os
import shutil

import pytest

from casd.data.images import find_images
from casd.files import OutputFolder
from tests.data.samples import coco_content, photos, read_dataset, tags_of, write, write_yolo

BOX = (4, 2, 20, 10)
TAGS = {"cat/a.jpg": ["cat"], "dog/b.jpg": ["dog"]}


def format_1_coco(name):
    """Byte for byte as it laid such files out."""
    head = {"info": {}, "images": [{"id": 1, "file_name": name}], "categories": [{"id": 1, "name": "cat"}]}
    found = {"image_id": 1, "category_id": 1, "bbox": BOX, "score": 0.5}
    return f'{json.dumps(head)[:-1]}, "annotations": [\n{json.dumps(found)}]}}\n'


@pytest.mark.parametrize("out", ["found", ".", "cat"])
@pytest.mark.parametrize("has_ledger", [True, False])
def test_predictions_are_passed_over(tmp_path, out, has_ledger):
    photos(tmp_path, *TAGS, f"{out}/cat/a.jpg.jpg")
    write(tmp_path / out / "detections.json", format_1_coco("cat/a.jpg"))
    if has_ledger:
        OutputFolder(tmp_path / out).adopt(["detections.json", "cat/a.jpg.jpg"])
    assert tags_of(tmp_path) == TAGS
    assert [name for name, _ in find_images([tmp_path])] == list(TAGS)


def test_another_programs_detections_json_is_read(tmp_path):
    photos(tmp_path, *TAGS)
    write(tmp_path / "detections.json", json.dumps(coco_content({"cat/a.jpg": [("yak", BOX)]})))
    assert tags_of(tmp_path) == {"cat/a.jpg": ["yak"]}


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_format_1_export_is_passed_over_unless_it_is_all_there_is(tmp_path, format):
    photos(tmp_path, *TAGS)
    export = tmp_path / "labelled"
    write(export / "review/least_certain.csv", "image,least certain tag\na.jpg,cat")
    if format == "coco":
        photos(export / "images", "a.jpg")
        write(export / "annotations.json", format_1_coco("a.jpg"))
    else:
        photos(export / "images/train", "a.jpg")
        write(export / "labels/train/a.txt", "0 .5 .5 .5 .5")
        write(export / "data.yaml", "train: images/train\nval: images/train\nnames: [cat]")
    assert tags_of(tmp_path) == TAGS
    assert read_dataset(export).model_labelled == 1
    if format == "yolo":
        corrected = export / "labels/train/a.txt"
        os.utime(corrected, (0, corrected.stat().st_mtime + 60))
        assert read_dataset(export).model_labelled == 0
    for folder in "cat", "dog":
        shutil.rmtree(tmp_path / folder)
    assert tags_of(tmp_path) == {"a.jpg": ["cat"]}


def test_drawn_boxes_are_not_model_labelled(tmp_path):
    write_yolo(tmp_path, {"a.jpg": [("cat", BOX)]})
    assert not read_dataset(tmp_path).model_labelled
