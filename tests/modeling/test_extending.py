import re
from pathlib import Path

import pytest
import torch
import yaml
from detectron2.modeling import BACKBONE_REGISTRY, build_model

import casd
from casd.config import flatten
from casd.data.catalog import load_dataset
from casd.engine.seeding import find_seeds
from casd.engine.trainer import Trainer
from casd.engine.validation import check_config
from casd.labelling import LABELLER_REGISTRY
from casd.modeling.mining import MINER_REGISTRY, Candidates, build_miner
from tests.blocks import block_scenes, seed_precision
from tests.engine.runs import config_file, run, run_config
from tests.modeling.models import detect, draw_record, gradients, tiny_model
from tests.tiny import tiny_config

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
LABELLER, MINER, BACKBONE = re.findall(r"```python\n([^`]*)```\s*```yaml\n([^`]*)```", PAGE)
SEEDS = re.findall(r"```python\n([^`]*)```", PAGE.split("### Looking at seeds")[1])[0]


@pytest.fixture(autouse=True)
def private_registries(monkeypatch):
    for registry in (LABELLER_REGISTRY, MINER_REGISTRY, BACKBONE_REGISTRY):
        monkeypatch.setattr(registry, "_obj_map", dict(registry._obj_map))


def run_example(code, config):
    """Returns the base config's name and the example's settings."""
    exec(code, {})
    settings = dict(flatten(yaml.safe_load(config)))
    return Path(settings.pop("_BASE_")).stem, settings


def assert_trains_and_detects(cfg, model):
    check_config(cfg)
    records = [draw_record(cfg, model, (0, 2)), draw_record(cfg, model, (), 5)]
    Trainer(cfg, model, {}).step(0, records)
    assert all(gradient.isfinite().all() for gradient in gradients(model).values())
    assert len(detect(model, records)[0].scores)


def test_the_labeller_example(tmp_path):
    base, settings = run_example(*LABELLER)
    data = block_scenes(tmp_path / "scenes", 16, seed=0)
    folder = run(data, tmp_path / "run", base, **settings)
    dataset = load_dataset(str(data))
    del LABELLER_REGISTRY._obj_map["PrototypeLabeller"]  # neither its seeds nor its run need it again
    seeds = find_seeds(run_config(data, folder, base, **settings), dataset, folder)
    assert {one.origin for one in seeds} == {"PrototypeLabeller"}
    assert seed_precision(dataset, seeds) > 0.5
    assert len(casd.load(folder)(dataset.images[0].path))


def test_seeds_are_scored_and_drawn_without_training(tmp_path):
    base, settings = run_example(*LABELLER)
    data = block_scenes(tmp_path / "scenes", 16, seed=0)
    config = config_file(data, tmp_path / "seeds", name=base, **settings)
    names = {"DATA": str(data), "CONFIG": str(config), "OUT": tmp_path / "seeds"}
    exec(SEEDS, names)
    assert names["scores"]["CorLoc"] > 50
    assert names["picture"].size == (480, 480)


@pytest.mark.parametrize("result_type", ["Picks", "Seeds"])  # miners written for 0.1.0 use the second
def test_the_miner_example(result_type):
    code, config = MINER
    base, settings = run_example(code.replace("Picks", result_type), config)
    assert_trains_and_detects(*tiny_model(base, **settings))
    boxes = torch.tensor([[[0.0, 0, side, side] for side in (1, 2, 3)]])
    scores = torch.tensor([[[1.0], [0.5], [0.25]]])
    picks = build_miner("LargestMiner")(Candidates(boxes, scores, scores > 0, scores, scores))
    assert (picks.tag.tolist(), picks.weight.tolist()) == ([[-1, 0, -1]], [[0, 0.5, 0]])


def test_the_backbone_example():
    base, settings = run_example(*BACKBONE)
    cfg = tiny_config(base, **settings | {"MODEL.BACKBONE.PRETRAINED": ""})
    cfg.MODEL.BACKBONE.ARGS.clear()
    assert_trains_and_detects(cfg, build_model(cfg))
