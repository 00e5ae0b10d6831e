import json
import shutil

import numpy as np
import pytest
from PIL import Image

from casd.data.check import as_json
from casd.data.dataset import Detections
from casd.data.drawn import join_drawn
from casd.data.options import ReadOptions
from casd.errors import InputError
from casd.reporting.exports import EXPORTS
from casd.reporting.labels import choose_labels
from tests.data.samples import coco_content, read_dataset, voc_xml, write

WIDTH, HEIGHT = 240, 120
BOX = (60, 30, 180, 90)
TAGS = {"a.jpg": "cat", "b.jpg": "dog", "c.jpg": "cat", "d.jpg": "dog", "e.jpg": "cat"}


def scene(seed):
    """What a fixed camera sees: always the same, but for one small piece."""
    ground = np.random.default_rng(0).integers(0, 200, (12, 24, 3), np.uint8)
    photo = Image.fromarray(ground).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    photo.paste("white", (20 + 20 * seed, 50, 28 + 20 * seed, 60))
    return photo


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/pets").mkdir(parents=True)
    for seed, name in enumerate(TAGS):
        scene(seed).save(tmp_path / "data/pets" / name, quality=90)
    rows = "".join(f"pets/{name},{tag}\n" for name, tag in TAGS.items())
    return read_dataset(write(tmp_path / "data/tags.csv", f"image,tags\n{rows}"))


@pytest.fixture
def boxes(tmp_path):
    (tmp_path / "drawn/boxes").mkdir(parents=True)
    return tmp_path / "drawn/boxes"


def coco(folder, truth, name="result.json"):
    return write(folder / name, json.dumps(coco_content(truth)))


def joined(data, boxes, **options):
    dataset, drawn = join_drawn(data, boxes, ReadOptions(**options))
    names = {image.path: image.name for image in dataset.images}
    return dataset, {
        names[path]: [
            (dataset.classes[k], tuple(box))
            for k, box in zip(o.classes, o.boxes.round(2).tolist(), strict=True)
        ]
        for path, o in drawn.items()
    }


def test_renamed_resized_and_new_photos(data, boxes, said):
    shutil.copy(data.images[0].path, boxes / "copy.jpg")
    scene(1).resize((160, 160)).save(boxes / "b_jpg.rf.1.jpg", quality=60)
    scene(7).save(boxes / "c.jpg")  # only its name is one of DATA's
    truth = {
        "copy.jpg": [("CAT", BOX)],
        "b_jpg.rf.1.jpg": [("Yak", (40, 40, 120, 120))],
        "c.jpg": [("dog", BOX)],
    }
    coco(boxes, truth)
    dataset, drawn = joined(data, boxes)
    assert drawn == {"pets/a.jpg": [("cat", BOX)], "pets/b.jpg": [("Yak", BOX)], "c.jpg": [("dog", BOX)]}
    assert dataset.classes == ["cat", "dog", "Yak"]
    assert [image.tags for image in dataset.images] == [(0,), (2,), (0,), (1,), (0,), (1,)]
    assert dataset.objects is None
    for line in "3 photos: 2 matched, 1 new", "the boxes win: pets/b.jpg", "are added: Yak":
        assert line in said.text


def test_a_photo_that_was_saved_upright(tmp_path, boxes):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "data/cat").mkdir(parents=True)
    scene(0).rotate(90, expand=True).save(tmp_path / "data/cat/a.jpg", exif=exif)
    scene(0).save(boxes / "upright.png")
    write(boxes / "upright.xml", voc_xml("upright.png", [("cat", BOX)]))
    assert joined(read_dataset(tmp_path / "data"), boxes)[1] == {"cat/a.jpg": [("cat", BOX)]}


def test_of_two_photos_that_look_the_same_neither_is_chosen(data, boxes):
    with data.images[1].path.open("wb") as twin:
        twin.write(data.images[0].path.read_bytes() + b"maker notes")
    scene(0).save(boxes / "x.png")
    assert list(joined(data, coco(boxes, {"x.png": [("cat", BOX)]}))[1]) == ["x.png"]


def test_every_split_is_read_and_datas_own_boxes_are_not(tmp_path, data, boxes):
    truth = {image.name: [("cat", (0, 0, 9, 9))] for image in data.images}
    with_boxes = read_dataset(coco(tmp_path / "data", truth))
    write(
        boxes / "data.yaml",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [ant, cat]",
    )
    for seed, split in (0, "train"), (1, "valid"), (2, "valid"):
        write(boxes / f"{split}/labels/0.txt", "1 .5 .5 .5 .5")
        (boxes / f"{split}/images").mkdir(exist_ok=True)
        scene(seed).save(boxes / f"{split}/images/{seed // 2}.jpg")
    dataset, drawn = joined(with_boxes, boxes)
    assert drawn == {"pets/a.jpg": [("cat", BOX)], "pets/b.jpg": [("cat", BOX)]}
    assert dataset.classes == ["cat"]
    assert [objects.boxes.tolist() for objects in dataset.objects] == [[[0, 0, 9, 9]]] * 5


@pytest.mark.parametrize(
    "name", ["pets/a.jpg", "images/3f2a9c1b-a.jpg", "/data/local-files/?d=images/train/pets_a.jpg", "a.jpg"]
)
def test_coco_without_its_photos(data, boxes, name):
    assert joined(data, coco(boxes, {name: [("cat", BOX)]}))[1] == {"pets/a.jpg": [("cat", BOX)]}


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "cat", "labels/3f2a9c1b-a.txt": "0 .5 .5 .5 .5"},
        {
            "obj.names": "cat",
            "train.txt": "data/obj_train_data/a.jpg",
            "obj_train_data/a.txt": "0 .5 .5 .5 .5",
        },
        {
            "data.yaml": "train: train.txt\nnames: [cat]",
            "train.txt": "data/images/train/a.jpg",
            "labels/train/a.txt": "0 .5 .5 .5 .5",
        },
        {"Annotations/a.xml": voc_xml("a.jpg", [("cat", BOX)]), "ImageSets/Main/default.txt": "a"},
    ],
)
def test_yolo_and_voc_without_their_photos(data, boxes, files):
    for name, text in files.items():
        write(boxes / name, text)
    assert joined(data, boxes)[1] == {"pets/a.jpg": [("cat", BOX)]}


def test_a_task_that_is_only_begun_keeps_its_tags(data, boxes, said):
    one_emptied = coco(boxes, {"a.jpg": [("cat", BOX)], "b.jpg": []})
    dataset, drawn = joined(data, one_emptied)
    assert (drawn["pets/b.jpg"], dataset.images[1].tags) == ([], ())

    begun = coco(boxes, {name: [] for name in TAGS} | {"a.jpg": [("cat", BOX)]})
    dataset, drawn = joined(data, begun)
    assert (list(drawn), as_json(dataset)) == (["pets/a.jpg"], as_json(data))
    assert "not drawn yet" in said.text
    assert len(joined(data, begun, unlabelled_as_negatives=True)[1]) == 5


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (
            {"a.jpg": [("cat", (200, 30, 300, 90))]},
            r"outside its photo.*a\.jpg \(200, 30, 300, 90 on 240 x 120",
        ),
        ({"a.jpg": [("cat", (50, 30, 50, 90))]}, r"no area in a\.jpg"),
        ({"a.jpg": [("cat", BOX), ("dog", (0, 0, 0, 0))]}, r"no box in a\.jpg"),
        ({"a.jpg": []}, "has no boxes"),
        ({"a.jpg": [("cat", BOX)], "gone.jpg": []}, r"missing.*gone\.jpg"),
        ({"broken.jpg": [("cat", BOX)]}, r"(?s)unreadable.*broken\.jpg"),
    ],
)
def test_refusals_name_the_photo(data, boxes, truth, cause):
    write(boxes / "broken.jpg", "not a photo")
    with pytest.raises(InputError, match=cause):
        join_drawn(data, coco(boxes, truth))


@pytest.mark.parametrize("val_share", [0, 0.4])
@pytest.mark.parametrize(
    ("format", "pattern", "before", "after"),
    [
        ("coco", "annotations/*.json", "[60", "[66"),
        ("yolo", "labels/*/*.txt", " 0.5", " 0.4"),
        ("voc", "Annotations/*.xml", ">61<", ">67<"),
    ],
)
def test_our_own_export_must_be_corrected_first(data, boxes, said, val_share, format, pattern, before, after):
    def labels(image):
        found = Detections(np.array([BOX], np.float32), np.array(image.tags), np.ones(1, np.float32))
        return choose_labels(image, found, [0.5, 0.5], True)

    EXPORTS[format](boxes, data, val_share).write(list(map(labels, data.images)), [], range(5))
    assert read_dataset(boxes, only="all").model_labelled == 5
    with pytest.raises(InputError, match="model-labelled, and nobody has changed them"):
        join_drawn(data, boxes)

    file = max(boxes.glob(pattern))
    file.write_text(file.read_text().replace(before, after, 1))
    dataset, drawn = joined(data, boxes)
    assert (len(dataset.images), [objects[0][1] for objects in drawn.values()].count(BOX), len(drawn)) == (
        5,
        4,
        5,
    )
    assert "4 were left as the model drew them" in said.text
