"""The labeller as a run uses it, on a tiny model with random weights."""

from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, OwlViTForObjectDetection

from casd.cache import CacheRoom
from casd.cli import main
from casd.data.catalog import load_dataset
from casd.data.images import read_image
from casd.data.seeds import DRAWN
from casd.data.views import View
from casd.engine.seeding import find_seeds
from casd.errors import InputError
from casd.labelling import ClassMapLabeller
from casd.labelling.candidates import finder
from casd.labelling.candidates.finder import Finder
from casd.labelling.store import SeedStore
from casd.modeling.backbones.vit import FrozenTransformer
from casd.modeling.int8 import uses_int8
from tests.labelling.owl import save_tiny_owl
from tests.tiny import tiny_config


@pytest.fixture(scope="module")
def owl(tmp_path_factory):
    return save_tiny_owl(tmp_path_factory.mktemp("owl"))


@pytest.fixture
def dataset(scenes):
    return load_dataset(str(scenes))


def config(owl, **settings):
    return tiny_config(
        "photos", LABELLER__NAME="CandidateLabeller", LABELLER__CANDIDATES__MODEL=str(owl), **settings
    )


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(1) or original(*args))
    return calls


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        assert all(np.array_equal(getattr(a, name), getattr(b, name)) for name in vars(a))


def test_the_finder_gives_the_boxes_and_logits_of_the_model_itself(owl, dataset):
    ours, image = Finder(str(owl), torch.device("cpu"), torch.float32, CacheRoom(0)), dataset.images[0]
    candidates = ours.candidates(image)

    pixels = View(64, 64).render(read_image(image.path), (64, 64)).permute(1, 2, 0)
    pixels = (pixels - torch.tensor(finder.PIXEL_MEAN)) / torch.tensor(finder.PIXEL_STD)
    text = AutoTokenizer.from_pretrained(owl)([finder.PROMPT.format("dog")], return_tensors="pt")
    with torch.no_grad():
        theirs = OwlViTForObjectDetection.from_pretrained(owl)(
            pixel_values=pixels.permute(2, 0, 1)[None], **text
        )
    centres, sides = theirs.pred_boxes[0].chunk(2, 1)
    corners = torch.cat([centres - sides / 2, centres + sides / 2], 1).clamp(0, 1)
    torch.testing.assert_close(candidates.boxes, corners)
    logits = candidates.logits(ours.queries(["dog"]))
    torch.testing.assert_close(logits, theirs.logits[0], atol=0.01, rtol=0.01)


def test_every_tag_gets_a_sure_seed_inside_its_photo(owl, dataset, tmp_path):
    for image, seeds in zip(dataset.images, find_seeds(config(owl), dataset, tmp_path), strict=True):
        assert set(seeds.classes[seeds.sure]) == set(image.tags)
        assert (seeds.boxes >= 0).all() and (
            seeds.boxes <= np.float32([image.width, image.height] * 2) + 1e-3
        ).all()


def test_with_no_cache_each_model_sees_a_photo_once_and_the_seeds_are_the_same(
    owl, dataset, tmp_path, monkeypatch
):
    found, features = (
        count_calls(monkeypatch, Finder, "_find"),
        count_calls(monkeypatch, FrozenTransformer, "forward"),
    )
    uncached = find_seeds(config(owl, MODEL__BACKBONE__CACHE_GB=0.0), dataset, tmp_path / "a")
    assert len(found) == len(features) == len(dataset.images)
    assert not (tmp_path / "cache").exists()
    assert_same(uncached, find_seeds(config(owl), dataset, tmp_path / "b"))


def test_training_again_with_boxes_reuses_the_candidates(owl, dataset, tmp_path, monkeypatch):
    find_seeds(config(owl), dataset, tmp_path / "a")
    monkeypatch.delattr(Finder, "_model")
    drawn = {image.path: objects for image, objects in zip(dataset.images[:4], dataset.objects, strict=False)}
    seeds = find_seeds(config(owl), dataset, tmp_path / "b", drawn)
    assert [one.origin == DRAWN for one in seeds] == [row < 4 for row in range(len(seeds))]


@pytest.mark.parametrize("most", [1, 600])
def test_a_stage_that_resumes_finds_the_same_seeds(owl, dataset, tmp_path, most):
    cfg = config(owl, LABELLER__CANDIDATES__MAX_IMAGES=most)
    whole = find_seeds(cfg, dataset, tmp_path)
    for path in tmp_path.glob("seeds/*/*.json"):
        path.unlink()
    assert_same(whole, find_seeds(cfg, dataset, tmp_path))


def test_without_a_network_the_message_says_how_to_supply_the_model(dataset, tmp_path):
    with pytest.raises(InputError, match=r"hf download .* LABELLER\.CANDIDATES\.MODEL"):
        find_seeds(config(tmp_path / "missing"), dataset, tmp_path)


def test_a_trained_run_gives_a_verdict_and_predicts_without_the_model(scenes, tmp_path, capsys):
    owl, run = save_tiny_owl(tmp_path / "owl"), tmp_path / "run"
    (tmp_path / "tiny.yaml").write_text(config(owl).dump())
    main(["train", str(scenes), "--out", str(run), "--config", str(tmp_path / "tiny.yaml")])
    assert "0 of 4 classes look sound" in capsys.readouterr().out  # random weights learn nothing

    owl.rename(tmp_path / "gone")
    main(
        ["predict", str(run), str(load_dataset(str(scenes)).images[0].path), "--out", str(tmp_path / "found")]
    )
    assert (tmp_path / "found" / "detections.json").is_file()


def test_two_processes_find_the_seeds_that_one_does(owl, scenes, dataset, tmp_path):
    (tmp_path / "tiny.yaml").write_text(config(owl).dump())
    options = ["--out", str(tmp_path / "run"), "--config", str(tmp_path / "tiny.yaml"), "--num-gpus", "2"]
    main(["train", str(scenes), *options])
    (folder,) = (tmp_path / "run" / "seeds").iterdir()
    shared = SeedStore(folder, dataset.classes).read(dataset.images)
    assert_same(shared, find_seeds(config(owl), dataset, tmp_path / "alone"))


def test_photos_beyond_the_sample_are_cached_too(owl, dataset, tmp_path, monkeypatch):
    cfg = config(owl, LABELLER__CANDIDATES__MAX_IMAGES=2)
    first = find_seeds(cfg, dataset, tmp_path / "a")
    monkeypatch.delattr(Finder, "_model")
    assert_same(first, find_seeds(cfg, dataset, tmp_path / "b"))


def open_files():
    return len(list(Path("/dev/fd").iterdir()))


def test_fitting_holds_no_file_open(owl, dataset, tmp_path, monkeypatch):
    """A laptop allows a process 256, and every memory map counts."""
    find_seeds(config(owl), dataset, tmp_path / "a")
    counts, fit = [], ClassMapLabeller.fit
    monkeypatch.setattr(ClassMapLabeller, "fit", lambda *a: counts.append(open_files()) or fit(*a))
    before = open_files()
    find_seeds(config(owl), dataset, tmp_path / "b")
    assert max(counts) - before < len(dataset.images) / 2


def test_a_run_in_8_bit_integers_keeps_its_cache_apart_and_repeats_exactly(owl, dataset, tmp_path):
    cfg = config(owl, MODEL__FROZEN_INT8=True, MODEL__DEVICE="cpu")
    if not uses_int8(cfg):
        pytest.skip("needs an x86 processor")
    first = find_seeds(cfg, dataset, tmp_path / "a")
    find_seeds(config(owl), dataset, tmp_path / "b")
    assert len(list((tmp_path / "cache" / "features").iterdir())) == 4  # two models, twice
    cfg.MODEL.BACKBONE.CACHE_GB = 0.0
    assert_same(first, find_seeds(cfg, dataset, tmp_path / "c"))
