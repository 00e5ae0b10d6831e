import json
import random
import subprocess
import sys

import pytest
from PIL import Image

from casd.errors import InputError
from tests.data.samples import (
    coco_content,
    photos,
    read_dataset,
    tags_of,
    voc_xml,
    write,
    write_coco,
    write_devkit,
    write_voc,
    write_yolo,
)

BOX = (4, 2, 20, 10)
TRUTH = {"a.jpg": [("cat", BOX), ("dog", BOX)], "b.jpg": [("dog", BOX)], "c.jpg": []}
TAGS = {"a.jpg": ["cat", "dog"], "b.jpg": ["dog"], "c.jpg": []}


def random_box(rng):
    return (*(rng.randrange(16) for _ in "xy"), *(rng.randrange(16, 33) for _ in "xy"))


@pytest.mark.parametrize("writer", [write_coco, write_voc, write_yolo])
@pytest.mark.parametrize("seed", range(5))
def test_random_data_reads_back_and_boxes_never_touch_tags(tmp_path, writer, seed):
    rng = random.Random(seed)
    spellings = ["cat", " Cat", "CAT", "sea lion", "Éléphant", "猫", "no", "007"]
    labels = {
        f"{rng.choice(['', 'x/', 'é 猫/'])}v1.{k}.{rng.choice(['jpg', 'PNG'])}": rng.choices(
            spellings, k=k % 4
        )
        for k in range(8)
    }
    seen = []
    for folder in tmp_path / "first", tmp_path / "moved":
        truth = {name: [(tag, random_box(rng)) for tag in tags] for name, tags in labels.items()}
        writer(folder, truth)
        dataset = read_dataset(folder)
        classes = [name.lower() for name in dataset.classes]
        assert sorted(classes) == sorted({tag.strip().lower() for tags in labels.values() for tag in tags})
        assert len(dataset.images) == len(truth)
        for image, objects in zip(dataset.images, dataset.objects, strict=True):
            names = [tag.strip().lower() for tag in labels[image.name]]
            assert sorted(classes[k] for k in image.tags) == sorted(set(names))
            assert [classes[k] for k in objects.classes] == names
            assert objects.boxes.tolist() == [list(box) for _, box in truth[image.name]]
        seen.append([(image.name, image.tags) for image in dataset.images])
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    "name", ["_annotations.coco.json", "a.xml", "data.yaml", "train/labels/a.txt", "t.csv"]
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, name):
    for writer in write_coco, write_voc, write_yolo:
        writer(tmp_path, TRUTH)
    write(tmp_path / "t.csv", 'image,tags\na.jpg,"cat;dog"\nb.jpg,dog\n')
    data = tmp_path / ("data.yaml" if name.endswith(".txt") else name)
    whole, rng = (tmp_path / name).read_bytes(), random.Random(0)
    for _ in range(150):
        start = rng.randrange(len(whole))
        noise = bytes(rng.choices(b'\0\xff\n"<>[]{},:;.-/ 19ae', k=rng.randrange(3)))
        (tmp_path / name).write_bytes(whole[:start] + noise + whole[start + rng.randrange(9) :])
        try:
            read_dataset(data)
        except InputError as error:
            assert str(tmp_path) in str(error)


def test_class_folders(tmp_path):
    photos(tmp_path / "pets", "Cat/a.jpg", "train/a.jpg", "train/old/b.JPG", "empty.jpg", "__MACOSX/x.jpg")
    for stray in "Cat/Thumbs.db", "meta.json", "costs.csv", "Cat/notes.xml", "settings.yaml":
        write(tmp_path / "pets" / stray, "{}")
    tags = {"Cat/a.jpg": ["cat"], "train/a.jpg": ["train"], "train/old/b.JPG": ["train"], "empty.jpg": []}
    assert tags_of(tmp_path / "pets") == tags


def test_class_folders_in_splits_in_an_unpacked_archive(tmp_path):
    photos(tmp_path / "pets", "train/cat/a.jpg", "train/dog/b.jpg", "test/cat/c.jpg", "preview.png")
    assert tags_of(tmp_path) == {"cat/a.jpg": ["cat"], "dog/b.jpg": ["dog"]}
    assert tags_of(tmp_path, split="val") == {"cat/c.jpg": ["cat"]}


@pytest.mark.parametrize("names", [[], ["a.jpg"], ["images/a.jpg"]])
def test_a_folder_without_tags_is_refused(tmp_path, names):
    photos(tmp_path, *names)
    with pytest.raises(InputError, match="no tags"):
        read_dataset(tmp_path)


def test_two_annotation_files_are_refused(tmp_path):
    write_coco(tmp_path, TRUTH)
    write(tmp_path / "tags.csv", "image,tags\na.jpg,cat")
    with pytest.raises(InputError, match=r"_annotations\.coco\.json, tags\.csv"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("writer", [write_coco, write_voc])
def test_roboflow_splits(tmp_path, writer):
    for folder, name in ("train", "a.jpg"), ("valid", "b.jpg"), ("test", "c.jpg"):
        writer(tmp_path / folder, {name: [("cat", BOX)]})
    assert list(tags_of(tmp_path)) == ["a.jpg"]
    assert list(tags_of(tmp_path, split="val")) == list(tags_of(tmp_path / "valid")) == ["b.jpg"]
    assert list(tags_of(tmp_path / "test")) == ["c.jpg"]


def test_coco_tree(tmp_path):
    for part, name in ("train2017", "a.jpg"), ("val2017", "b.jpg"):
        photos(tmp_path / part, name)
        write(tmp_path / f"annotations/instances_{part}.json", json.dumps(coco_content({name: TRUTH[name]})))
    assert tags_of(tmp_path, split="val") == {"b.jpg": ["dog"]}


@pytest.mark.parametrize("bbox", [[0, 0, 0, 0], [], None])
def test_coco_with_dummy_boxes_has_only_tags(tmp_path, bbox):
    content = coco_content(TRUTH)
    for annotation in content["annotations"]:
        annotation["bbox"] = bbox
    photos(tmp_path, *TRUTH)
    write(tmp_path / "a.json", json.dumps(content), "utf-8-sig")
    assert tags_of(tmp_path) == TAGS
    assert read_dataset(tmp_path).objects is None


def test_coco_crowds_and_roboflows_parent_category(tmp_path):
    content = coco_content(TRUTH)
    content["annotations"][0]["iscrowd"] = 1
    content["categories"][0]["supercategory"] = "pets"
    content["categories"] += [{"id": 0, "name": "pets"}, {"id": 90, "name": "yak"}]
    photos(tmp_path, *TRUTH)
    dataset = read_dataset(write(tmp_path / "a.json", json.dumps(content)))
    assert (dataset.classes, dataset.metric, dataset.images[0].tags) == (
        ["cat", "dog", "yak"],
        "coco",
        (0, 1),
    )
    assert dataset.objects[0].difficult.tolist() == [True, False]


def test_boxes_drawn_on_a_sideways_photo_are_turned(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (64, 32)).save(tmp_path / "b.jpg", exif=exif)
    content = coco_content({"b.jpg": TRUTH["b.jpg"]})
    for (width, height), box in ((64, 32), [22, 4, 30, 20]), ((32, 64), list(BOX)):
        content["images"][0] |= {"width": width, "height": height}
        assert read_dataset(write(tmp_path / "a.json", json.dumps(content))).objects[0].boxes.tolist() == [
            box
        ]


def test_voc_as_people_write_it(tmp_path):
    photos(tmp_path, "renamed.jpg", "old.jpg")
    box = "<bndbox><xmin>48.5</xmin><ymin> 3 </ymin><xmax>60</xmax><ymax>20</ymax></bndbox>"
    write(
        tmp_path / "renamed.xml",
        f"<annotation><filename>old.jpg</filename><object><part><name>hand</name></part>"
        "<name>\n Person </name>"
        f"{box}</object><object><name>dog</name><difficult>1</difficult>{box}</object></annotation>",
    )
    dataset = read_dataset(tmp_path)
    assert tags_of(tmp_path) == {"renamed.jpg": ["person"]}
    assert dataset.objects[0].boxes.tolist() == [[47.5, 2, 60, 20]] * 2
    assert dataset.objects[0].difficult.tolist() == [False, True]


def test_voc_dummy_boxes(tmp_path):
    write_voc(tmp_path, {"a.jpg": [("cat", (-1, -1, 0, 0))]})
    assert read_dataset(tmp_path).objects is None


def test_devkit_splits_never_overlap(tmp_path):
    devkit = tmp_path / "VOCdevkit/VOC2007"
    write_devkit(devkit, TRUTH, train=["a"], val=["b"], trainval=["b", "a"])
    photos(devkit / "SegmentationClass", "a.png")

    def names(data, split="train"):
        return [image.name for image in read_dataset(data, split=split).images]

    assert (names(devkit), names(devkit, "val")) == (["a.jpg"], ["b.jpg"])
    write(devkit / "ImageSets/Main/test.txt", "c\r\n")
    assert (names(tmp_path), names(devkit.parent, "val")) == (["b.jpg", "a.jpg"], ["c.jpg"])
    assert names(devkit / "ImageSets/Main/val.txt") == ["b.jpg"]
    assert read_dataset(devkit).metric == "voc07"


def test_xml_entities_are_refused(tmp_path):
    photos(tmp_path, "a.jpg")
    write(tmp_path / "a.xml", '<!DOCTYPE a [<!ENTITY e "cat">]>' + voc_xml("a.jpg", [("&e;", BOX)]))
    with pytest.raises(InputError, match=r"a\.xml: XML entities"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "places",
    [
        "path: ../datasets/pets\ntrain: images/train\nval: images/val\ntest:",
        "train: [images/train]\nval: val.txt",
        "train: /content/pets/images/train\nval: C:\\pets\\images\\val",
    ],
)
def test_ultralytics_layout(tmp_path, places):
    photos(tmp_path / "images", "train/a.jpg", "train/unlabelled.jpg", "val/b.jpg")
    write(tmp_path / "labels/train/a.txt", "\ufeff0 .5 .5 .5 .5\r\n\r\n")
    write(tmp_path / "labels/val/b.txt", "1 .25 .25 .75 .25 .5 1")
    write(tmp_path / "val.txt", "./images/val/b.jpg\n")
    write(tmp_path / "pets.yaml", places + "\nnames:\n  0: no\n  1: cat\n")
    assert tags_of(tmp_path) == {"a.jpg": ["no"], "unlabelled.jpg": []}
    for held_out in read_dataset(tmp_path, split="val"), read_dataset(tmp_path / "images/val"):
        assert held_out.objects[0].boxes.tolist() == [[16, 8, 48, 32]]


def test_a_yolo_splits_own_folder(tmp_path):
    write_yolo(tmp_path, TRUTH)
    assert tags_of(tmp_path / "train") == tags_of(tmp_path / "train/images") == TAGS


@pytest.mark.parametrize(("line", "cause"), [("2 .5 .5 .1 .1", "class 2 is not"), ("0 .5 .5", "expected")])
def test_a_bad_yolo_label_is_named(tmp_path, line, cause):
    write_yolo(tmp_path, TRUTH)
    write(tmp_path / "train/labels/b.txt", f"\n{line}")
    with pytest.raises(InputError, match=rf"b\.txt, line 2: {cause}"):
        read_dataset(tmp_path)


def test_yaml_runs_and_expands_nothing(tmp_path):
    write_yolo(tmp_path, TRUTH)
    nested = "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(60))
    text = f"a0: &a0 !!python/object/apply:os.mkdir [{tmp_path}/ran]\n{nested}train: train/images\nnames: "
    assert tags_of(write(tmp_path / "data.yaml", text + "[cat, dog]")) == TAGS
    with pytest.raises(InputError, match="`names` must list"):
        read_dataset(write(tmp_path / "data.yaml", text + "*a60"))
    assert not (tmp_path / "ran").exists()


def test_reading_needs_no_torch():
    code = (
        "import sys, casd.data.catalog, casd.data.check; assert not {'torch', 'detectron2'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
