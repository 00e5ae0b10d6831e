"""A folder for each class."""

import shutil

import pytest

from casd.data.catalog import load_dataset
from casd.errors import InputError
from tests.data.samples import (
    photos,
    read_dataset,
    tags_of,
    write,
)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("Train Data/{}", "Validation Data/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_class_folders_in_splits(tmp_path, train, test):
    photos(
        tmp_path,
        f"{train.format('cat')}/a.jpg",
        f"{train.format('dog')}/b.jpg",
        f"{test.format('cat')}/c.jpg",
    )
    assert list(tags_of(tmp_path).values()) == [["cat"], ["dog"]]
    assert [image.path.name for image in read_dataset(tmp_path, split="val").images] == ["c.jpg"]
    assert sorted(tags_of(tmp_path, only="all").values()) == [["cat"], ["cat"], ["dog"]]


def test_a_photo_in_two_class_folders_is_one_image(tmp_path):
    photos(tmp_path, "cat/a.jpg", "dog/a.jpg", "Background/c.jpg")
    shutil.copy(tmp_path / "cat/a.jpg", tmp_path / "dog/copy.jpg")
    assert tags_of(tmp_path) == {"Background/c.jpg": [], "cat/a.jpg": ["cat", "dog"], "dog/a.jpg": ["dog"]}


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("1", "0")])
def test_folders_that_answer_yes_or_no_are_one_class(tmp_path, yes, no):
    photos(tmp_path, f"{yes}/a.jpg", f"{no}/b.jpg")
    assert tags_of(tmp_path) == {f"{yes}/a.jpg": [yes], f"{no}/b.jpg": []}
    assert read_dataset(tmp_path, keep_classes=(no,)).classes == [no, yes]


def test_roboflows_folder_of_photos_with_two_tags(tmp_path):
    photos(tmp_path, "cat/a.jpg", "cat dog/b.jpg", "dog/c.jpg")
    with pytest.raises(InputError, match=r"'cat dog' may be.*--tag-separator"):
        read_dataset(tmp_path)
    assert tags_of(tmp_path, tag_separator="space")["cat dog/b.jpg"] == ["cat", "dog"]
    assert read_dataset(tmp_path, tag_separator="none").classes == ["cat", "cat dog", "dog"]


@pytest.mark.parametrize("albums", [("2024-05-01", "2024-05-02"), ("100CANON", "101CANON")])
def test_albums_are_not_classes(tmp_path, albums):
    photos(tmp_path, *(f"{album}/a.jpg" for album in albums))
    with pytest.raises(InputError, match=r"does not sound like a class.*--class-level 1"):
        read_dataset(tmp_path)


def test_folders_within_folders_need_a_level(tmp_path):
    photos(tmp_path, "may/cat/a.jpg", "may/dog/b.jpg", "june/cat/c.jpg")
    with pytest.raises(InputError, match=r"june, may .give --class-level 1. or cat, dog"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, class_level=2).classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.csv", "date,who,note\n2024-05-01,Zoë,a.jpg is blurred"),
        ("notes.csv", "file,notes\na.jpg,it\u2019s blurred"),
        ("costs.csv", "id,category\n1,travel"),
        ("README.txt", "Photos of pets.\nThe best is a.jpg,\nI think."),
        ("classes.txt", "cat\ndog"),
        ("config.yaml", "class_names: [cat, dog]"),
    ],
)
def test_a_stray_file_beside_class_folders(tmp_path, name, text):
    photos(tmp_path, "cat/a.jpg", "dog/b.jpg")
    write(tmp_path / name, text, "cp1252")
    assert tags_of(tmp_path) == {"cat/a.jpg": ["cat"], "dog/b.jpg": ["dog"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("via.json", '{"a.jpg123": {"filename": "a.jpg", "regions": []}}'),
        ("megadetector.json", '{"images": [{"file": "may/a.jpg", "detections": []}]}'),
        ("may/a.jpg.json", '{"objects": [{"classTitle": "cat"}]}'),
        ("may/a.txt", "0 .5 .5 .2 .2"),
        ("may/a.txt", "Car 0.00 0 -1.5 10 10 20 20"),
        ("list.txt", "may/a.jpg 0\njune/b.jpg 1"),
        ("boxes.csv", "may/a.jpg,1,2,30,20,cat"),
        ("parts.csv", "image,split\na.jpg,train\nb.jpg,test"),
        ("sheet.csv", "image,artist\na.jpg,me"),
        ("labels.ods", "anything"),
        ("labels.json", '{"classes": ["cat", "dog"], "labels": {"a": 0, "b": 1}}'),
        ("may/a.xmp", "<dc:subject><rdf:li>cat</rdf:li></dc:subject>"),
    ],
)
def test_folder_names_are_not_read_while_annotations_lie_unread(tmp_path, name, text):
    photos(tmp_path, "may/a.jpg", "june/b.jpg")
    write(tmp_path / name, text)
    with pytest.raises(InputError, match=rf"{name}.*--class-level 1"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, class_level=1).classes == ["june", "may"]


def test_a_plain_folder_where_that_will_do(tmp_path):
    photos(tmp_path, "a.jpg", "DCIM/b.jpg")
    dataset = load_dataset(str(tmp_path), untagged_ok=True)
    assert (dataset.classes, len(dataset.images)) == ([], 2)
