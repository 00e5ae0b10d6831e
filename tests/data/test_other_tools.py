"""Data as labelling tools and public data sets lay it out."""

import json

import pytest

from casd.errors import InputError
from tests.data.samples import (
    coco_content,
    photos,
    read_dataset,
    tags_of,
    voc_xml,
    write,
    write_devkit,
    write_voc,
    write_yolo,
)

BOX = (16, 8, 48, 24)
TRUTH = {"a.jpg": [("cat", BOX), ("dog", BOX)], "b.jpg": [("dog", BOX)], "c.jpg": []}
TAGS = {"a.jpg": ["cat", "dog"], "b.jpg": ["dog"], "c.jpg": []}
YOLO_LINES = {"a": "0 .5 .5 .5 .5\n1 .5 .5 .5 .5\n", "b": "1 .25 .25 .75 .25 .75 .75 .25 .75", "c": ""}


def boxes_of(data, **options):
    dataset = read_dataset(data, **options)
    return {i.name: o.boxes.round(3).tolist() for i, o in zip(dataset.images, dataset.objects, strict=True)}


def label_studio_task(name, *results):
    return {"data": {"image": f"/data/upload/1/3f2a9c1b-{name}"}, "annotations": [{"result": list(results)}]}


def label_studio(folder):
    def rectangle(tag):  # stood on its side, then turned about its first corner
        value = {"x": 75, "y": 25, "width": 25, "height": 100, "rotation": 90, "rectanglelabels": [tag]}
        return {"from_name": "label", "original_width": 64, "original_height": 32, "value": value}

    photos(folder, *TAGS)
    tasks = [label_studio_task(name, *map(rectangle, tags)) for name, tags in TAGS.items()]
    tasks[2]["predictions"] = [{"result": [rectangle("cat")]}]
    write(folder / "project-1.json", json.dumps(tasks))


def label_studio_yolo(folder):
    photos(folder / "images", *TAGS)
    write(folder / "classes.txt", "cat\r\ndog\r\n")
    write(folder / "notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}')
    for stem, lines in YOLO_LINES.items():
        write(folder / f"labels/{stem}.txt", lines)


def labelimg_yolo(folder):
    photos(folder, *TAGS)
    write(folder / "saved/classes.txt", "cat\ndog")
    for stem, lines in YOLO_LINES.items():
        write(folder / f"saved/{stem}.txt", lines)


def cvat_yolo(folder):
    photos(folder / "obj_train_data", *TAGS)
    write(folder / "obj.names", "cat\ndog\n")
    write(folder / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names")
    write(folder / "train.txt", "".join(f"data/obj_train_data/{name}\n" for name in TAGS))
    for stem, lines in YOLO_LINES.items():
        write(folder / f"obj_train_data/{stem}.txt", lines)


def cvat_ultralytics(folder):
    photos(folder / "images/Train", *TAGS)
    write(folder / "data.yaml", "Train: Train.txt\nnames:\n  0: cat\n  1: dog\npath: .")
    write(folder / "Train.txt", "".join(f"data/images/Train/{name}\n" for name in TAGS))
    for stem in "ab":
        write(folder / f"labels/Train/{stem}.txt", YOLO_LINES[stem])


def cvat_xml(folder):
    photos(folder / "images", *TAGS)
    write(
        folder / "annotations.xml",
        '<?xml version="1.0" encoding="utf-8"?>'
        "<annotations><meta><job><labels><label><name>cat</name></label>"
        '<label><name>dog</name></label></labels></job></meta><image name="a.jpg" width="64" height="32">'
        '<box label="cat" xtl="24" ytl="0" xbr="40" ybr="32" rotation="90"/>'
        '<ellipse label="dog" cx="32" cy="16" rx="16" ry="8"/></image>'
        '<image name="b.jpg"><polygon label="dog" points="16,8;48,8;30,24"/></image><image name="c.jpg"/>'
        "</annotations>",
    )


def labelme(folder):
    photos(folder, *TAGS)
    for name, tags in TAGS.items():
        shapes = [{"label": tag, "points": [[24, 4], [8, 12]], "shape_type": "rectangle"} for tag in tags]
        content = {
            "flags": {"yak": False},
            "shapes": shapes,
            "imagePath": f"..\\old\\{name}",
            "imageData": None,
        }
        write(
            (folder / name).with_suffix(".json"), json.dumps(content | {"imageWidth": 32, "imageHeight": 16})
        )


def create_ml_records():
    place = {"x": 32, "y": 16, "width": 32, "height": 16}
    return [
        {"image": name, "annotations": [{"label": tag, "coordinates": place} for tag in tags]}
        for name, tags in TAGS.items()
    ]


def create_ml(folder):
    photos(folder, *TAGS)
    write(folder / "_annotations.createml.json", json.dumps(create_ml_records()))


def labelimg_create_ml(folder):
    photos(folder, *TAGS)
    for record in create_ml_records():
        write((folder / record["image"]).with_suffix(".json"), json.dumps([record]))


@pytest.mark.parametrize(
    "tool",
    [
        *(label_studio, label_studio_yolo, labelimg_yolo, cvat_yolo, cvat_ultralytics, cvat_xml, labelme),
        *(create_ml, labelimg_create_ml),
    ],
)
def test_each_tool_gives_the_same_tags_and_boxes(tmp_path, tool):
    tool(tmp_path)
    assert list(tags_of(tmp_path).values()) == list(TAGS.values())
    assert list(boxes_of(tmp_path).values()) == [[list(BOX)] * len(tags) for tags in TAGS.values()]


def test_label_studio_choices(tmp_path, said):
    def choose(*tags, control="pet"):
        return {"from_name": control, "type": "choices", "value": {"choices": tags}}

    photos(tmp_path, *TAGS, "d.jpg")
    tasks = [label_studio_task(name, choose(*tags)) for name, tags in TAGS.items()] + [
        label_studio_task("d.jpg")
    ]
    tasks[3]["annotations"][0]["was_cancelled"] = True
    export = write(tmp_path / "export.json", json.dumps(tasks))
    assert tags_of(tmp_path) == TAGS
    assert "1 photos have not been labelled" in said.text

    tasks[0]["annotations"][0]["result"].append(choose("blurred", control="quality"))
    with pytest.raises(InputError, match=r"pet, quality.*--tag-column"):
        read_dataset(write(export, json.dumps(tasks)))
    assert tags_of(export, tag_columns=("pet",)) == TAGS

    minimal = [{"image": f"/data/upload/1/3f2a9c1b-{name}", "id": 1, "annotator": 1} for name in TAGS]
    minimal[0]["pet"], minimal[1]["pet"] = {"choices": ["cat", "dog"]}, "dog"
    write(export, json.dumps(minimal))
    assert tags_of(tmp_path) == TAGS


def test_label_studio_answers_of_yes_and_no(tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg")
    answers = {"a.jpg": "Yes", "b.jpg": "No"}
    tasks = [label_studio_task(name, {"value": {"choices": [said]}}) for name, said in answers.items()]
    assert tags_of(write(tmp_path / "export.json", json.dumps(tasks))) == {"a.jpg": ["yes"], "b.jpg": []}


def test_camera_traps_keep_their_boxes(tmp_path):
    content = coco_content(TRUTH | {"d.jpg": [("empty", BOX)]})
    del content["annotations"][0]["bbox"], content["annotations"][-1]["bbox"]
    photos(tmp_path, *TRUTH, "d.jpg")
    dataset = read_dataset(write(tmp_path / "a.json", json.dumps(content)))
    assert tags_of(tmp_path) == TAGS | {"d.jpg": []}
    assert [(len(o.boxes), o.complete) for o in dataset.objects] == [
        (1, False),
        (1, True),
        (0, True),
        (0, True),
    ]


def test_an_empty_parking_space_is_a_class(tmp_path):
    write_voc(tmp_path, {"a.jpg": [("empty", BOX), ("occupied", (0, 0, 9, 9))]})
    assert tags_of(tmp_path) == {"a.jpg": ["empty", "occupied"]}


def test_roboflows_parent_may_share_the_name_of_its_class(tmp_path):
    content = coco_content({"a.jpg": [("cats", BOX)]})
    content["categories"] = [
        {"id": 0, "name": "cats", "supercategory": "none"},
        {"id": 2, "name": "cats", "supercategory": "cats"},
    ]
    photos(tmp_path, "a.jpg")
    assert read_dataset(write(tmp_path / "a.json", json.dumps(content))).category_ids == [2]


@pytest.mark.parametrize("form", ["coco", "voc"])
def test_boxes_drawn_at_another_size(tmp_path, form):
    def state(width, height):
        objects = [("cat", (64, 32, 192, 96))]
        if form == "voc":
            size = f"<size><width>{width}</width><height>{height}.0</height></size><object>"
            return write(tmp_path / "a.xml", voc_xml("a.jpg", objects).replace("<object>", size))
        content = coco_content({"a.jpg": objects})
        content["images"][0] |= {"width": width, "height": str(height)}
        return write(tmp_path / "a.json", json.dumps(content))

    photos(tmp_path, "a.jpg")
    assert boxes_of(state(256, 128)) == {"a.jpg": [list(BOX)]}
    for width, height in (256, 256), (32, 64):
        with pytest.raises(
            InputError, match=rf"another shape: a\.jpg \({width} x {height}, but the photo is 64 x 32"
        ):
            read_dataset(state(width, height))


@pytest.mark.parametrize(
    "line", ["1 250 180 200 150", "1 .5 .5 -.2 .2", "0 10 10 50 10 30 40", "0 .5 .5 .2 .2 .1 .1 2"]
)
def test_yolo_lines_that_are_not_fractions_are_refused(tmp_path, line):
    write_yolo(tmp_path, TRUTH)
    write(tmp_path / "train/labels/b.txt", line)
    with pytest.raises(InputError, match=r"b\.txt, line 1: .*from 0 to 1"):
        read_dataset(tmp_path)


def test_a_yolo_box_that_overhangs_by_rounding_is_clipped(tmp_path):
    write_yolo(tmp_path, TRUTH)
    write(tmp_path / "train/labels/b.txt", "1 0.5 0.751 1.001 0.5")
    assert boxes_of(tmp_path)["b.jpg"] == [[0, pytest.approx(16.032), 64, 32]]


def test_suffixes_in_capitals_and_old_line_ends(tmp_path):
    write_yolo(tmp_path / "yolo", TRUTH)
    write(tmp_path / "yolo/data.yaml", "train: train/images\rnames: [cat, dog]\r")
    write_devkit(tmp_path / "voc", TRUTH, train="abc", val="c")
    for name in "yolo/train/labels/a.txt", "voc/ImageSets/Main/train.txt":
        (tmp_path / name).rename((tmp_path / name).with_suffix(".TXT"))
    assert tags_of(tmp_path / "yolo") == tags_of(tmp_path / "voc") == TAGS


def test_darknets_lists_are_splits(tmp_path):
    cvat_yolo(tmp_path)
    (tmp_path / "obj_train_data").rename(tmp_path / "obj")
    write(tmp_path / "train.txt", "data/obj/a.jpg\ndata/obj/c.jpg")
    write(tmp_path / "test.txt", "data/obj/b.jpg")
    assert list(tags_of(tmp_path / "obj.names")) == ["obj/a.jpg", "obj/c.jpg"]
    assert list(tags_of(tmp_path, split="val")) == ["obj/b.jpg"]


@pytest.mark.parametrize("tool", [lambda folder: write_voc(folder, TRUTH), labelme, labelimg_yolo])
def test_photos_that_nobody_labelled(tmp_path, tool, said):
    tool(tmp_path)
    photos(tmp_path, "d.jpg", "e.jpg")
    assert tags_of(tmp_path) == TAGS
    assert "2 photos have not been labelled" in said.text and "--unlabelled-as-negatives" in said.text
    assert tags_of(tmp_path, unlabelled_as_negatives=True) == TAGS | {"d.jpg": [], "e.jpg": []}


def test_a_trainers_layout_takes_no_label_file_for_a_negative(tmp_path):
    label_studio_yolo(tmp_path)
    (tmp_path / "labels/c.txt").unlink()
    assert tags_of(tmp_path) == tags_of(tmp_path / "images") == TAGS


def test_held_out_photos_never_become_negatives(tmp_path):
    photos(tmp_path / "images", *TAGS)
    write(tmp_path / "xml/train/a.xml", voc_xml("a.jpg", TRUTH["a.jpg"]))
    write(tmp_path / "xml/val/b.xml", voc_xml("b.jpg", TRUTH["b.jpg"]))
    found = tags_of(tmp_path, images=tmp_path / "images", unlabelled_as_negatives=True)
    assert found == {"a.jpg": ["cat", "dog"], "c.jpg": []}


def test_xml_in_a_code_page(tmp_path):
    photos(tmp_path, "a.jpg")
    write(tmp_path / "a.xml", '<?xml version="1.0" encoding="GBK"?>' + voc_xml("a.jpg", [("猫", BOX)]), "gbk")
    assert tags_of(tmp_path) == {"a.jpg": ["猫"]}
    write(tmp_path / "a.xml", voc_xml("Zoë.jpg", [("cat", BOX)]), "cp1252")
    assert tags_of(tmp_path) == {"a.jpg": ["cat"]}


def test_yolo_labels_that_fit_no_photo_do_not_make_negatives(tmp_path):
    photos(tmp_path, "images/a.jpg")
    write(tmp_path / "classes.txt", "cat")
    write(tmp_path / "labels/3f2a9c1b-a.txt", "0 .5 .5 .2 .2")
    with pytest.raises(InputError, match="no image has a label file"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("box", [(0.1, 0.1, 0.5, 0.5), (40, 20, 100, 50), (30, 20, 5, 6)])
def test_boxes_in_another_order_or_unit_are_reported(tmp_path, box, said):
    photos(tmp_path, "a.jpg")
    assert tags_of(write(tmp_path / "a.json", json.dumps(coco_content({"a.jpg": [("cat", box)]})))) == {
        "a.jpg": ["cat"]
    }
    assert "1 images have a box that leaves the photo or has no size" in said.text


def test_kaggles_sample_submission_is_not_the_tags(tmp_path):
    photos(tmp_path, "train_images/a.jpg", "test_images/b.jpg")
    write(tmp_path / "train.csv", "id,label\na,cat")
    write(tmp_path / "sample_submission.csv", "id,label\nb,cat")
    assert tags_of(tmp_path) == {"a.jpg": ["cat"]}
