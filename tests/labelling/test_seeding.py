import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from casd.data.catalog import load_dataset, with_classes
from casd.data.dataset import Objects
from casd.engine.fingerprint import data_fingerprint
from casd.engine.seeding import find_seeds
from casd.errors import InputError
from casd.labelling import LABELLER_REGISTRY, Labeller, Seeds
from tests.tiny import tiny_config


@pytest.fixture
def calls(monkeypatch):
    """Registers a labeller that records its work, and dies at the photo in `calls.fatal`."""

    class Calls(list):
        fatal = None

    class Recorder(Labeller):
        def __init__(self, cfg, classes, features, shift=0):
            super().__init__(cfg, classes, features)
            self.shift = shift

        def fit(self, images, drawn):
            made.append(("fit", len(images), len(drawn)))
            self.state = {"side": torch.tensor(10.1)}

        def __call__(self, image):
            if image.name == made.fatal:
                raise SystemExit
            made.append(image.name)
            side = self.state["side"].item()
            return Seeds([[0, 0, side, side], [1, 1, 5, 5]], [image.tags[0] + self.shift] * 2, [0.7, 0])

    made = Calls()
    monkeypatch.setitem(LABELLER_REGISTRY._obj_map, "Recorder", Recorder)
    return made


@pytest.fixture
def dataset(scenes):
    return load_dataset(str(scenes))


def config(**settings):
    return tiny_config(LABELLER__NAME="Recorder", **settings)


def plain(seeds):
    return [(one.boxes.tolist(), one.classes.tolist(), one.weights.tolist(), one.origin) for one in seeds]


def test_a_killed_stage_goes_on_where_it_was(calls, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("casd.engine.seeding.PHOTOS_PER_FILE", 4)
    names = [image.name for image in dataset.images if image.tags]
    calls.fatal = names[-1]
    with pytest.raises(SystemExit):
        find_seeds(config(), dataset, tmp_path / "run")
    calls.clear()
    calls.fatal = None
    resumed = find_seeds(config(), dataset, tmp_path / "run")
    assert sorted(calls) == [image.name for image in dataset.images[8:] if image.tags]
    assert plain(resumed) == plain(find_seeds(config(), dataset, tmp_path / "unbroken"))


def test_seeds_are_found_by_content_and_need_no_labeller_again(calls, dataset, tmp_path, monkeypatch):
    first = find_seeds(config(), dataset, tmp_path / "run")
    moved = [
        replace(image, name=f"{k}.jpg", path=shutil.copy(image.path, tmp_path / f"{k}.jpg"))
        for k, image in enumerate(dataset.images[::-1])
    ]
    monkeypatch.setattr("casd.engine.seeding.build_labeller", None)
    assert plain(find_seeds(config(), replace(dataset, images=moved), tmp_path / "run")) == plain(first)[::-1]
    (stored,) = (tmp_path / "run").glob("seeds/*/*.json")
    entry = next(entry for entry in json.loads(stored.read_text()) if entry["tags"])
    assert (entry["classes"], entry["origin"]) == ([entry["tags"][0]] * 2, "Recorder")


def test_other_settings_label_afresh_and_replace_nothing(calls, dataset, tmp_path):
    for settings in ({}, {"LABELLER__CLASS_MAPS__ROUNDS": 1}, {"SOLVER__MAX_ITER": 99}):
        find_seeds(config(**settings), dataset, tmp_path)
    assert calls.count(("fit", 12, 0)) == len(list(tmp_path.glob("seeds/*/labeller.pth"))) == 2


def test_copies_of_a_photo_with_other_tags_get_their_own_seeds(calls, dataset, tmp_path):
    copies = replace(dataset, images=[replace(dataset.images[0], tags=(tag,)) for tag in (0, 1)])
    for _ in range(2):
        assert [one.classes[0] for one in find_seeds(config(), copies, tmp_path)] == [0, 1]


def test_drawn_photos_keep_their_boxes_and_teach_the_labeller(calls, dataset, tmp_path):
    image = next(image for image in dataset.images if image.tags)
    boxes = np.array([[1, 2, 30, 40], [5, 5, 9, 9]], np.float32)
    drawn = {image.path: Objects(boxes, np.array([image.tags[0]] * 2), np.array([False, True]))}
    seeds = find_seeds(config(), dataset, tmp_path, drawn)[dataset.images.index(image)]
    assert plain([seeds]) == [(boxes.tolist(), [image.tags[0]] * 2, [1, 0], "drawn")]
    assert calls[0] == ("fit", 12, 1) and image.name not in calls


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"LABELLER__ARGS__shift": 9}, "not among its tags"), ({"LABELLER__ARGS__shfit": 1}, "shfit")],
)
def test_a_labeller_that_breaks_the_contract_is_named(calls, dataset, tmp_path, settings, message):
    with pytest.raises(InputError, match=f"Recorder.*{message}"):
        find_seeds(config(**settings), dataset, tmp_path)


def test_a_damaged_file_of_seeds_is_named(calls, dataset, tmp_path):
    find_seeds(config(), dataset, tmp_path)
    (stored,) = tmp_path.glob("seeds/*/*.json")
    stored.write_text(stored.read_text()[:50])
    with pytest.raises(InputError, match=f"{stored.name} is damaged"):
        find_seeds(config(), dataset, tmp_path)


def test_the_fingerprint_follows_photos_tags_and_drawn_boxes_but_no_order(dataset):
    turned = with_classes(dataset, dataset.classes[::-1]).subset(range(11, -1, -1))

    def with_boxes(data, shift=0):
        image, objects = data.in_name_order().images[1], data.in_name_order().objects[1]
        return data_fingerprint(data, {image.path: replace(objects, boxes=objects.boxes + shift)})

    assert data_fingerprint(turned, {}) == data_fingerprint(dataset, {})
    assert with_boxes(turned) == with_boxes(dataset)
    retagged = replace(dataset, images=[replace(image, tags=(0,)) for image in dataset.images])
    others = [data_fingerprint(data, {}) for data in (dataset, retagged, dataset.subset(range(11)))]
    assert len({*others, with_boxes(dataset), with_boxes(dataset, shift=1)}) == 5
