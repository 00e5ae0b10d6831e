import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import casd
from casd.engine import checkpoints
from casd.engine.distributed import Cluster
from casd.engine.scoring import configured_splits, evaluate_weights
from casd.errors import InputError
from tests.engine.runs import detections, run, run_config

# Written by the version that released format 1. Never write it again: every later version must read it.
RELEASED = Path(__file__).parent / "format_1"


def test_a_released_checkpoint_still_gives_its_detections(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    expected = json.loads((RELEASED / "expected.json").read_text())
    detector = casd.load(RELEASED)
    found = detector(RELEASED / "scene.png")[:5]
    assert (detector.classes, detector.thresholds) == (expected["classes"], expected["thresholds"])
    assert found.pred_classes.tolist() == expected["labels"]
    torch.testing.assert_close(found.scores, torch.tensor(expected["scores"]), rtol=1e-3, atol=0)
    torch.testing.assert_close(found.pred_boxes.tensor, torch.tensor(expected["boxes"]), rtol=0, atol=0.1)


def test_another_backbone_or_class_list_is_refused_by_name():
    checkpoint = checkpoints.read(RELEASED)
    cfg = checkpoints.config_of(checkpoint)
    with pytest.raises(InputError, match=r"trained on car, .* but the data has cat, dog"):
        checkpoints.restore_model(cfg, checkpoint, ["cat", "dog"])
    cfg.MODEL.BACKBONE.BLOCK_CHANNELS = 4
    with pytest.raises(InputError, match=r"backbone\.blocks\.0\.weight is \(8, .* there and \(4, "):
        checkpoints.restore_model(cfg, checkpoint, checkpoint["classes"])


def test_resuming_with_other_classes_is_refused_by_name(scenes, tmp_path):
    table = tmp_path / "tags.csv"
    table.write_text(f"image,tags\n{scenes.parent}/scene_0001.jpg,cat\n{scenes.parent}/scene_0002.jpg,dog\n")
    with pytest.raises(InputError, match=r"trained on car, .* but the data has cat, dog"):
        run(table, shutil.copytree(RELEASED, tmp_path / "run"), resume=True)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_file_with_code_or_damage_or_from_the_future_is_refused(tmp_path):
    path = tmp_path / "model.pth"
    for contents, message in [
        ({"format": 1, "model": MakesAFolder(tmp_path / "ran")}, "more than tensors"),
        ({"format": checkpoints.FORMAT + 1}, "newer CASD"),
        ({"model": {}}, "not a CASD checkpoint"),
    ]:
        torch.save(contents, path)
        with pytest.raises(InputError, match=message):
            casd.load(path)
    path.write_bytes((RELEASED / "model_final.pth").read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        casd.load(path)
    assert not (tmp_path / "ran").exists()


def test_eval_only_finds_what_the_run_found(scenes, tmp_path):
    test = {"DATASETS__TEST": (str(scenes),)}
    trained = run(scenes, tmp_path / "run", **test)
    cfg = run_config(scenes, tmp_path / "again", MODEL__WEIGHTS=str(trained / "model_final.pth"), **test)
    evaluate_weights(cfg, configured_splits(cfg, "TEST"), Cluster())
    assert detections(tmp_path / "again") == detections(trained)
