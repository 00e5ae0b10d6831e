"""Sets that outgrow the cache: the backbone's work, the order of draws, and the forecast."""

import re
from collections import Counter

import pytest
from detectron2.modeling import build_model

from casd.cache import feature_entries
from casd.data.catalog import load_dataset
from casd.data.loader import VISIT_STEPS, batch_indices, draws_per_visit
from casd.engine.forecast import cost_of
from casd.engine.preparation import build_mapper
from casd.modeling.backbones.vit import FrozenTransformer
from casd.modeling.dense.backbone import FrozenLayers
from tests.engine.runs import assert_same_weights, run, run_config
from tests.tiny import tiny_config

BATCH = 2


def test_one_play_draws_each_photo_once_an_epoch():
    assert sorted(index for step in range(25) for index in batch_indices(3, step, 2, 50)) == list(range(50))


def test_a_photo_is_replayed_soon_in_its_own_slot_and_in_other_company():
    batches = [batch_indices(0, step, 4, 8 * VISIT_STEPS, 3) for step in range(6 * VISIT_STEPS)]
    assert Counter(index for batch in batches for index in batch) == dict.fromkeys(range(8 * VISIT_STEPS), 3)
    assert len(set(map(tuple, batches))) == len(batches)
    for index in range(8 * VISIT_STEPS):
        places = {(s // (3 * VISIT_STEPS), one.index(index)) for s, one in enumerate(batches) if index in one}
        assert len(places) == 1


@pytest.mark.parametrize(
    ("photos", "steps", "wanted"), [(99, 50, 1), (100, 10, 1), (100, 50, 2), (100, 1000, 3)]
)
def test_only_a_large_set_is_replayed_and_never_at_the_cost_of_most_photos(photos, steps, wanted):
    cfg = tiny_config(DATALOADER__REUSE_FROM_PHOTOS=100, SOLVER__MAX_ITER=steps)
    assert draws_per_visit(cfg, range(photos)) == wanted


def two_passes(scenes, **settings):
    return {
        "DATALOADER__REUSE_FROM_PHOTOS": 1,
        "DATALOADER__SAMPLER_TRAIN": "TrainingSampler",
        "SOLVER__IMS_PER_BATCH": BATCH,
        "SOLVER__MAX_ITER": 2 * len(load_dataset(str(scenes)).images) // BATCH,
    } | settings


# voc: proposals, the class maps, three training views and four test views. photos: training and testing.
@pytest.mark.parametrize(
    ("name", "prefix", "views"), [("voc", FrozenTransformer, 9), ("photos", FrozenLayers, 2)]
)
def test_with_no_cache_a_stage_computes_a_view_once_and_the_result_is_the_same(
    scenes, tmp_path, monkeypatch, name, prefix, views
):
    cached = run(scenes, tmp_path / "cached", name, **two_passes(scenes))
    seen, forward = [], prefix.forward
    monkeypatch.setattr(prefix, "forward", lambda self, images: seen.extend(images) or forward(self, images))
    monkeypatch.setattr("casd.engine.training.Run.announce_cost", lambda run: None)
    monkeypatch.setattr("casd.engine.scoring.publish", lambda *arguments: None)
    uncached = run(scenes, tmp_path / "uncached", name, **two_passes(scenes, MODEL__BACKBONE__CACHE_GB=0.0))
    assert_same_weights(cached, uncached)
    assert len(seen) <= views * len(load_dataset(str(scenes)).images)


@pytest.mark.parametrize("name", ["voc", "photos"])
def test_a_run_says_what_it_will_take(scenes, tmp_path, capsys, name):
    run(scenes, tmp_path / "run", name)
    assert re.search(r"will take about .*minutes?, and 0\.0 GB of disk", capsys.readouterr().err)


def test_the_forecast_gives_the_cache_that_is_filled_and_more_work_without_it(scenes, tmp_path):
    dataset = load_dataset(str(scenes))
    cfg = run_config(scenes, tmp_path / "run", MODEL__ROI_HEADS__NUM_CLASSES=len(dataset.classes))
    mapper = build_mapper(cfg, build_model(cfg), dataset).prepare()
    (workload,) = mapper.workloads()
    roomy, full = (cost_of(cfg, dataset.images, mapper.features, workload, 3, room) for room in (1e9, 0))
    assert roomy.bytes == pytest.approx(sum(path.stat().st_size for path in feature_entries()), rel=0.05)
    assert full.bytes == 0
    assert full.patches > roomy.patches
