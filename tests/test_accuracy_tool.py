import json
import shutil
import sys

import numpy as np
import pytest

from benchmarks.accuracy import runner
from benchmarks.accuracy.drawing import rows_that_fill
from benchmarks.accuracy.seeds import seed_figures
from casd.data.catalog import load_dataset
from casd.data.seeds import Seeds
from tests.tiny import tiny_config


@pytest.fixture
def dataset(scenes):
    return load_dataset(str(scenes))


def test_true_boxes_score_100_and_doubtful_ones_nothing(dataset):
    sure = seed_figures(dataset, list(map(Seeds.from_drawn, dataset.objects)))
    assert (sure["seed AP50"], sure["recall"], sure["correct"]) == (100, 100, 100)
    doubtful = [Seeds(one.boxes, one.classes, np.zeros(len(one.classes))) for one in dataset.objects]
    assert seed_figures(dataset, doubtful)["recall"] == 0


def test_the_boxed_photos_are_the_first_that_each_class_needs(dataset):
    firsts = {next(r for r, image in enumerate(dataset.images) if k in image.tags) for k in range(4)}
    assert rows_that_fill(dataset, 1, range(len(dataset.images))) == sorted(firsts)


def test_it_trains_and_scores_every_set_in_a_folder(scenes, tmp_path, monkeypatch, capfd):
    folder = shutil.copytree(scenes.parent, tmp_path / "sets" / "shapes")
    (folder / scenes.name).rename(folder / "train.json")
    shutil.copy(folder / "train.json", folder / "val.json")
    (tmp_path / "tiny.yaml").write_text(tiny_config("photos").dump())
    options = ["--out", tmp_path / "out", "--config", tmp_path / "tiny.yaml", "--train", "--boxes", 1]
    monkeypatch.setattr(sys, "argv", list(map(str, ["accuracy.py", folder.parent, *options])))
    runner.main()

    figures = json.loads((tmp_path / "out" / "shapes.json").read_text())
    scored = json.loads((tmp_path / "out" / "shapes" / "val" / "results.json").read_text())
    assert figures["val AP50"] == scored["metrics"]["AP50"]
    assert "| shapes" in capfd.readouterr().out
    assert (tmp_path / "out" / "shapes.png").is_file()
