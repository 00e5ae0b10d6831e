"""A run goes on exactly: from format 1, and with its data in another order."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from casd.config import read_config
from casd.data.catalog import load_dataset
from casd.engine import checkpoints, context, seeding
from casd.engine.distributed import Cluster
from casd.engine.scoring import Split, configured_splits
from casd.engine.trainer import Trainer
from casd.engine.training import train
from casd.errors import InputError
from tests.engine.runs import assert_same_weights, run, run_config, weights

# Two runs that the version which released format 1 stopped after two steps, and a layer's weights when it had
# finished them. Never write them again.
UNFINISHED = Path(__file__).parent / "format_1_unfinished"


def die_at(monkeypatch, fatal):
    step = Trainer.step

    def patched(trainer, number, records):
        if number == fatal:
            raise SystemExit
        return step(trainer, number, records)

    monkeypatch.setattr(Trainer, "step", patched)


@pytest.mark.parametrize("name", ["class_maps", "context"])
def test_a_format_1_run_ends_as_its_own_version_ended_it(tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(UNFINISHED, tmp_path / "copy"))
    Path("old.yaml").write_text(checkpoints.read(Path(name))["config"])
    cfg = read_config("old.yaml", ["SOLVER.CHECKPOINT_PERIOD", "1"])
    monkeypatch.setattr(seeding, "build_labeller", None)  # what hints.pth holds must do
    monkeypatch.setattr(context, "_score", None)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        die_at(patch, 3)  # so that the rest resumes from today's format
        train(cfg, configured_splits(cfg, "TRAIN"), [], Cluster(), resume=True)
    train(cfg, configured_splits(cfg, "TRAIN"), [], Cluster(), resume=True)
    expected = json.loads(Path("expected.json").read_text())[name]
    found = weights(Path(name))["roi_heads.branches.0.weight"].flatten()
    torch.testing.assert_close(found, torch.tensor(expected), rtol=0, atol=1e-5)


def test_a_run_resumes_with_renamed_photos_and_its_rows_and_classes_reversed(scenes, tmp_path, monkeypatch):
    settings = {"SOLVER__CHECKPOINT_PERIOD": 2}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        die_at(patch, 2)
        run(scenes, tmp_path / "run", **settings)

    coco = json.loads(scenes.read_text())
    (tmp_path / "other").mkdir()
    coco["images"].reverse()
    for number, image in enumerate(coco["images"]):
        shutil.copy(scenes.parent / image["file_name"], tmp_path / "other" / f"{number:02}.jpg")
        image["file_name"] = f"{number:02}.jpg"
    for entries, key in ((coco["categories"], "id"), (coco["annotations"], "category_id")):
        for entry in entries:
            entry[key] = 10 - entry[key]
    (tmp_path / "other" / "tags.json").write_text(json.dumps(coco))

    run(tmp_path / "other" / "tags.json", tmp_path / "run", resume=True, **settings)
    assert_same_weights(tmp_path / "run", run(scenes, tmp_path / "unbroken", **settings))


def test_drawn_boxes_reach_training_and_belong_to_the_run(scenes, tmp_path):
    dataset = load_dataset(str(scenes))
    drawn = {image.path: objects for image, objects in zip(dataset.images, dataset.objects, strict=True)}
    arguments = run_config(scenes, tmp_path / "run"), [Split("scenes", dataset)], [], Cluster()
    train(*arguments, drawn=drawn)
    layer = "roi_heads.branches.0.weight"
    assert not torch.equal(weights(tmp_path / "run")[layer], weights(run(scenes, tmp_path / "tags"))[layer])
    assert weights(tmp_path / "run")["class_maps.weight"].any(), "agreement needs its maps"
    train(*arguments, resume=True, drawn=drawn)
    with pytest.raises(InputError, match="drawn boxes"):
        train(*arguments, resume=True)
