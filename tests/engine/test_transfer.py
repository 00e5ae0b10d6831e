"""Starting a new run from MODEL.WEIGHTS."""

import pytest
import torch

from casd.engine import checkpoints
from casd.errors import InputError
from tests.engine.runs import run, weights
from tests.tiny import tiny_config

CLASSES = ["bird", "cat", "dog"]
BY_CLASS = {"MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": False}


@pytest.fixture
def old_run(tmp_path):
    state = checkpoints.new_model(tiny_config(**BY_CLASS), CLASSES).state_dict()
    state = {name: torch.rand_like(tensor) + 1 for name, tensor in state.items()}
    checkpoints.save(
        tmp_path / "old" / "model_final.pth", {"model": state, "config": "{}", "classes": CLASSES}
    )
    return tmp_path / "old"


def started_from(old_run, classes, **settings):
    cfg = tiny_config(MODEL__WEIGHTS=str(old_run), MODEL__DEVICE="cpu", **BY_CLASS | settings)
    return checkpoints.new_model(cfg, classes).state_dict(), weights(old_run)


def test_the_same_classes_take_every_weight(old_run, caplog):
    torch.testing.assert_close(*started_from(old_run, CLASSES))
    assert not caplog.text


@pytest.mark.parametrize("classes", [["ant", "bee", "fly"], ["ant"]])
def test_other_classes_take_no_row_however_many_they_are(old_run, caplog, classes):
    new, old = started_from(old_run, classes)
    for name, tensor in new.items():
        assert torch.equal(tensor, old[name]) if name.startswith("backbone.") else (tensor < 1).all()
    assert "roi_heads.classify, roi_heads.detect" in caplog.text and "class bird" in caplog.text


def test_a_shared_class_keeps_its_own_row(old_run, caplog):
    new, old = started_from(old_run, ["Dog", "ant", "bird", "fly"])
    rows, old_rows = (state["roi_heads.branches.0.weight"] for state in (new, old))
    assert torch.equal(rows[[0, 2, 4]], old_rows[[2, 0, 3]])  # dog, bird and the background
    assert (rows[[1, 3]] < 1).all() and (new["roi_heads.regressors.0.weight"] < 1).all()
    assert "Left out: roi_heads.regressors.0, roi_heads.regressors.1, class cat." in caplog.text


def test_another_head_starts_afresh_but_another_backbone_is_refused(old_run, caplog):
    started_from(old_run, CLASSES, MODEL__ROI_BOX_HEAD__CLS_AGNOSTIC_BBOX_REG=True)
    assert "Left out: roi_heads.regressors.0, roi_heads.regressors.1." in caplog.text
    with pytest.raises(InputError, match=r"another backbone.*backbone\.blocks\.2"):
        started_from(old_run, CLASSES, MODEL__BACKBONE__NUM_BLOCKS=3)


def test_a_run_trains_from_other_classes_and_says_so(old_run, scenes, tmp_path, capsys):
    folder = run(scenes, tmp_path / "new", MODEL__WEIGHTS=str(old_run), SOLVER__MAX_ITER=1)
    assert "Left out:" in capsys.readouterr().out
    name = next(name for name in weights(folder) if name.startswith("backbone.prefix"))
    assert torch.equal(weights(folder)[name], weights(old_run)[name])
