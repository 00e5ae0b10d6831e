"""No command changes a file that it did not write, and each can run again into its own output."""

import json
import os
import random
import shutil

import pytest
from PIL import Image

from casd.data.catalog import load_dataset
from casd.engine import checkpoints
from casd.engine.predictor import Predictor
from casd.files import LEDGER
from tests.commands.calls import casd_command, read_detections, visible_files


@pytest.fixture
def commands(trained, few, train_arguments):
    labels = {name: ("label", trained, few, "--format", name) for name in ("coco", "yolo", "voc")}
    return labels | {
        "train": (*train_arguments, "--resume"),
        "predict": ("predict", trained, few.parent),
        "eval": ("eval", trained, few),
    }


@pytest.mark.parametrize("name", ["train", "predict", "eval", "coco", "yolo", "voc"])
def test_no_command_changes_a_foreign_file(commands, name, tmp_path):
    assert casd_command(*commands[name], "--out", tmp_path / "first") == 0
    written = list(visible_files(tmp_path / "first"))
    rng = random.Random(name)
    for trial in range(8):
        out = tmp_path / str(trial)
        if trial % 2:  # its own earlier output, since edited
            shutil.copytree(tmp_path / "first", out)
        in_the_way = rng.sample(written, rng.randint(1, 2)) if trial > 1 else []
        foreign = {file: rng.randbytes(40).hex().encode() for file in [*in_the_way, "notes.txt", "x/y.jpg"]}
        for file, contents in foreign.items():
            (out / file).parent.mkdir(parents=True, exist_ok=True)
            (out / file).write_bytes(contents)
        before = visible_files(out)
        status = casd_command(*commands[name], "--out", out)
        after = visible_files(out)
        assert foreign.items() <= after.items(), in_the_way
        assert status in ((0, 2) if in_the_way else (0,))
        # Seeds are read and never replaced, so damaged ones show only once the run has started.
        if status and not any(file.startswith("seeds/") for file in in_the_way):
            assert after == before, in_the_way


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("voc", "Annotations/scene_0001.xml"),
        ("yolo", "data.yaml"),
        ("coco", "images/scene_0002.jpg"),
        ("predict", "scene_0001.jpg.jpg"),
        ("predict", "detections.json"),
        ("eval", "report.html"),
        ("train", "config.yaml"),
        ("train", "log.txt"),
        ("train", "model_0000000.pth"),
    ],
)
def test_a_file_in_the_way_is_named_before_any_work(commands, name, file, tmp_path, monkeypatch, capsys):
    (tmp_path / "out" / file).parent.mkdir(parents=True)
    (tmp_path / "out" / file).write_text("mine")
    monkeypatch.setattr("casd.data.views.read_image", None)
    assert casd_command(*commands[name], "--out", tmp_path / "out") == 2
    assert file in capsys.readouterr().err
    assert visible_files(tmp_path / "out") == {file: b"mine"}


def test_eval_into_the_run_spares_the_training_report(own_run, few):
    before = visible_files(own_run)
    assert casd_command("eval", own_run, few, "--out", own_run) == 2
    assert visible_files(own_run) == before


def test_an_edited_config_resumes_and_stays_as_edited(own_run, train_arguments):
    edited = "# longer\n" + (own_run / "config.yaml").read_text().replace("MAX_ITER: 2", "MAX_ITER: 3")
    (own_run / "config.yaml").write_text(edited)
    (own_run / "last_checkpoint").write_text("model_0000000.pth\n")
    assert casd_command(*train_arguments[:2], "--out", own_run, "--resume") == 0
    assert checkpoints.read(own_run)["iteration"] == 2
    assert (own_run / "config.yaml").read_text() == edited


def test_a_run_killed_after_any_write_resumes(train_arguments, tmp_path, monkeypatch):
    """A copy of the folder just before each rename is what a kill at that moment would leave."""
    out, copies, rename = tmp_path / "run", [], os.replace

    def copy_then_rename(source, target):
        if out in target.parents:
            copies.append(shutil.copytree(out, tmp_path / f"killed{len(copies)}"))
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_then_rename)
        assert casd_command(*train_arguments, "--out", out) == 0
    assert len(copies) > 8
    for copy in copies:
        assert casd_command(*train_arguments, "--out", copy, "--resume") == 0, copy
        assert (copy / "report.html").exists() and not list(copy.glob(".*partial*"))


def test_a_run_with_no_ledger_is_known_by_its_checkpoint(own_run, train_arguments):
    for name in (LEDGER, "report.html", "results.json", "log.txt"):
        (own_run / name).unlink()
    assert casd_command(*train_arguments[:2], "--out", own_run, "--resume", "SOLVER.MAX_ITER", 3) == 0
    assert "MAX_ITER: 3" in (own_run / "config.yaml").read_text()


def test_a_format_1_prediction_is_replaced_unless_a_picture_is_newer(trained, few, tmp_path):
    def format_1_prediction(out):
        out.mkdir()
        Image.new("RGB", (480, 360)).save(out / "scene_0001.jpg.jpg", quality=90)
        (out / "detections.json").write_text(
            '{"info": {}, "images": [{"id": 1, "file_name": "scene_0001.jpg", "width": 4, "height": 3}], '
            '"categories": [{"id": 1, "name": "cat"}], "annotations": [\n{"id": 1, "image_id": 1}]}\n'
        )
        return out

    assert casd_command("predict", trained, few.parent, "--out", format_1_prediction(tmp_path / "a")) == 0
    assert len(read_detections(tmp_path / "a")["images"]) == 3
    touched = format_1_prediction(tmp_path / "b") / "scene_0001.jpg.jpg"
    os.utime(touched, (0, touched.stat().st_mtime + 60))
    assert casd_command("predict", trained, few.parent, "--out", tmp_path / "b") == 2
    saved_again = format_1_prediction(tmp_path / "c") / "detections.json"
    saved_again.write_text(json.dumps(json.loads(saved_again.read_text())))
    assert casd_command("predict", trained, few.parent, "--out", tmp_path / "c", "--no-pictures") == 2


def test_a_full_cache_deletes_only_its_own_entries(train_arguments, tmp_path):
    mine = tmp_path / "cache/features/clip/train" / f"{'0' * 32}.npy"
    stale = tmp_path / f"cache/features/{'0' * 16}-1/336-560/{'0' * 32}.npy"
    for path in (mine, stale):
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(5000))
    assert casd_command(*train_arguments, "--out", tmp_path / "run", "MODEL.BACKBONE.CACHE_GB", 1e-6) == 0
    assert mine.exists() and not stale.exists()


def test_outputs_inside_the_data_folder_are_passed_over(trained, few, tmp_path):
    photos = tmp_path / "photos"
    for name, scene in zip(Predictor.load(trained).classes, few.parent.glob("*.jpg"), strict=False):
        (photos / name).mkdir(parents=True)
        shutil.copy(scene, photos / name)
    before = load_dataset(str(photos))
    shutil.copytree(trained, photos / "run")
    for _ in range(2):
        assert casd_command("predict", trained, photos, "--out", photos / "found") == 0
        assert casd_command("label", trained, photos, "--format", "voc", "--out", photos / "labelled") == 0
    assert len(read_detections(photos / "found")["images"]) == len(before.images)
    assert load_dataset(str(photos), split="val") == before
