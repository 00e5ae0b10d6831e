import json

import pytest

from casd.data.catalog import load_dataset, merge, with_classes
from casd.data.check import as_json
from casd.errors import InputError
from tests.data.samples import coco_content, photos, write, write_devkit, write_voc

BOX = (4, 2, 20, 10)
TRUTH = {"a.jpg": [("cat", BOX), ("dog", BOX)], "b.jpg": [("dog", BOX)]}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(("year", "metric"), [(2007, "voc07"), (2012, "voc")])
def test_voc_has_its_twenty_classes(root, year, metric):
    write_devkit(root / f"VOC{year}", TRUTH, val=["b", "a"])
    dataset = load_dataset(f"voc_{year}_val")
    assert (len(dataset.classes), dataset.metric) == (20, metric)
    assert [image.tags for image in dataset.images] == [(11,), (7, 11)]
    assert dataset.objects[1].classes.tolist() == [7, 11]


def test_coco(root):
    photos(root / "coco/val2014", *TRUTH)
    write(root / "coco/annotations/instances_minival2014.json", json.dumps(coco_content(TRUTH)))
    dataset = load_dataset("coco_2014_minival")
    assert (dataset.metric, [image.tags for image in dataset.images]) == ("coco", [(0, 1), (1,)])


def test_splits_whose_answers_are_secret(root):
    write_devkit(root / "VOC2012", TRUTH, test=["a", "b"])
    (root / "VOC2012/Annotations/b.xml").unlink()
    photos(root / "coco/test2017", *TRUTH)
    content = coco_content(TRUTH)
    del content["annotations"]
    write(root / "coco/annotations/image_info_test-dev2017.json", json.dumps(content))
    for name in "voc_2012_test", "coco_2017_test-dev":
        dataset = load_dataset(name)
        assert (as_json(dataset)["images"], dataset.objects) == ({"a.jpg": [], "b.jpg": []}, None)
    assert (dataset.category_ids, dataset.images[1].source_id) == ([2, 5], 7)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("voc_2007_test", r"VOC2007/ImageSets/Main/test\.txt.*DETECTRON2_DATASETS"),
        ("coco_2017_val", r"instances_val2017\.json.*DETECTRON2_DATASETS"),
        ("voc_2007_tset", "no such file or folder, and no data set"),
    ],
)
def test_absent_data_says_what_to_do(root, name, message):
    with pytest.raises(InputError, match=message):
        load_dataset(name)


def test_a_registered_name(tmp_path, request):
    from detectron2.data import DatasetCatalog, MetadataCatalog
    from detectron2.structures import BoxMode

    photos(tmp_path, "a.jpg", "b.jpg")
    zebra = {"category_id": 0, "bbox": [4, 2, 16, 8], "bbox_mode": BoxMode.XYWH_ABS}
    records = [
        {"file_name": f"{tmp_path}/a.jpg", "image_id": 9, "annotations": [zebra]},
        {"file_name": f"{tmp_path}/b.jpg"},
    ]
    DatasetCatalog.register("zoo", lambda: records)
    request.addfinalizer(lambda: (DatasetCatalog.remove("zoo"), MetadataCatalog.remove("zoo")))
    with pytest.raises(InputError, match="thing_classes"):
        load_dataset("zoo")
    MetadataCatalog.get("zoo").thing_classes = ["Zebra", "ant"]
    dataset = load_dataset("zoo")
    assert as_json(dataset) == {"classes": ["Zebra", "ant"], "images": {"a.jpg": ["Zebra"], "b.jpg": []}}
    assert [image.source_id for image in dataset.images] == [9, None]
    assert dataset.objects[0].boxes.tolist() == [list(BOX)]


def test_merge_keeps_namesakes_apart_and_each_file_once(tmp_path):
    write_voc(tmp_path / "x", TRUTH)
    write_voc(tmp_path / "y", {"a.jpg": [("ant", BOX)]})
    x, y = load_dataset(str(tmp_path / "x")), load_dataset(str(tmp_path / "y"))
    merged = merge([x, y, x])
    assert as_json(merged)["images"] == {"x/a.jpg": ["cat", "dog"], "x/b.jpg": ["dog"], "y/a.jpg": ["ant"]}
    assert [objects.classes.tolist() for objects in merged.objects] == [[0, 1], [1], [2]]
    only_tags = load_dataset(str(write(tmp_path / "y/t.csv", "image,tags\na.jpg,ant")))
    assert merge([x, only_tags]).objects is None


def test_with_classes_drops_and_names_unknown_ones(tmp_path, said):
    write_voc(tmp_path, TRUTH)
    dataset = with_classes(load_dataset(str(tmp_path)), ["Yak", "Cat"])
    assert [image.tags for image in dataset.images] == [(1,), ()]
    assert [(len(o.boxes), o.classes.tolist()) for o in dataset.objects] == [(1, [1]), (0, [])]
    assert "left out: dog" in said.text
    with pytest.raises(InputError, match=r"Yak, Cat.*ant"):
        with_classes(dataset, ["ant"])


def test_class_order_spelling_and_ids_follow_the_source(tmp_path):
    content = coco_content({"b.jpg": [("Zebra", BOX), ("Sea Lion", BOX)], "a.jpg": [("ant", BOX)]})
    content["categories"].reverse()
    content["categories"].append({"id": 10, "name": "bee"})
    photos(tmp_path, *TRUTH)
    dataset = load_dataset(str(write(tmp_path / "a.json", json.dumps(content))))
    assert (dataset.classes, dataset.category_ids) == (["Zebra", "Sea Lion", "ant", "bee"], [2, 5, 8, 10])
    assert [(image.name, image.source_id) for image in dataset.in_name_order().images] == [
        ("a.jpg", 7),
        ("b.jpg", 0),
    ]

    as_format_1 = with_classes(dataset, ["ant", "bee", "sea lion", "yak", "zebra"])
    assert [image.tags for image in as_format_1.images] == [(2, 4), (0,)]
    assert as_format_1.category_ids == [8, 10, 5, None, 2]
