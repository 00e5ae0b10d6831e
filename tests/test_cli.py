import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

import casd
from casd import cli
from casd.data.catalog import load_dataset
from casd.data.options import ReadOptions
from casd.engine import checkpoints
from casd.proposals.files import read_proposals
from tests.commands.calls import casd_command, read_detections
from tests.engine.runs import run_config


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    """A run from a table of tags, moved away from its data and cache, which are then deleted."""
    home = tmp_path_factory.mktemp("home")
    photos = shutil.copytree(scenes.parent, home / "my photos", ignore=shutil.ignore_patterns("*.json"))
    dataset = load_dataset(str(scenes))
    names = ["café au lait", "<b>fish</b>", "花", "house"]
    rows = [f"{image.name},{';'.join(names[tag] for tag in image.tags)}" for image in dataset.images]
    (photos / "tags.csv").write_text("\n".join(["image,tags", *rows]), encoding="utf-8")
    (home / "tiny.yaml").write_text(run_config(scenes, home).dump())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASD_CACHE", str(home / "cache"))
        assert (
            casd_command(
                "train", photos, "--out", home / "run", "--config", home / "tiny.yaml", "SOLVER.MAX_ITER", 3
            )
            == 0
        )
        assert casd_command("train", photos, "--out", home / "run", "--resume") == 0
    moved = shutil.move(home / "run", tmp_path_factory.mktemp("elsewhere") / "run")
    shutil.rmtree(home)
    return moved


def test_train_takes_settings_and_resume_keeps_them(run):
    assert checkpoints.read(run)["iteration"] == 2
    assert "<b>fish" not in (run / "report.html").read_text()


def test_predict_handles_odd_photos_and_finishes_despite_a_corrupt_one(run, scenes, tmp_path, capsys):
    photos, scene = tmp_path / "photos", Image.open(scenes.parent / "scene_0001.jpg")
    (photos / "x").mkdir(parents=True)
    sizes = {
        "a.jpg": (300, 732),
        "a.png": (342, 107),
        "x/a.jpg": (16, 16),
        "strip.png": (3000, 2),
        "big.jpg": (4400, 3300),
    }
    for name, size in sizes.items():
        scene.resize(size).save(photos / name)
    Image.new("RGB", (90, 60), "grey").save(photos / "flat.webp")
    (photos / "cut.jpg").write_bytes((photos / "a.jpg").read_bytes()[:3000])
    (photos / "notes.txt").write_text("not a photo")

    assert casd_command("predict", run, photos, "--out", tmp_path / "out") == 1
    assert "cut.jpg" in capsys.readouterr().err
    coco = COCO(tmp_path / "out" / "detections.json")
    assert {
        image["file_name"]: (image["width"], image["height"]) for image in coco.imgs.values()
    } == sizes | {"flat.webp": (90, 60)}
    for number, image in coco.imgs.items():
        boxes = np.array([box["bbox"] for box in coco.imgToAnns[number]])
        assert 0 < len(boxes) <= 100
        assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] > 0).all()
        assert (boxes[:, :2] + boxes[:, 2:] <= [image["width"] + 0.02, image["height"] + 0.02]).all()
    assert len(list((tmp_path / "out").rglob("*.jpg"))) == 6


def test_every_way_of_giving_a_photo_finds_the_same(run, scenes, tmp_path):
    photo = Image.open(scenes.parent / "scene_0001.jpg")
    photo.save(tmp_path / "upright.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.png", exif=exif)
    Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    detector = casd.load(run)
    expected = detector(tmp_path / "upright.png")
    for image in (
        photo,
        np.asarray(photo)[:, :, ::-1],
        str(tmp_path / "phone.png"),
        Image.open(tmp_path / "phone.png"),
    ):
        found = detector(image)
        assert found.image_size == (photo.height, photo.width)
        assert torch.equal(found.pred_boxes.tensor, expected.pred_boxes.tensor)
    assert torch.equal(
        detector(Image.open(tmp_path / "deep.png")).scores, detector(photo.convert("L")).scores
    )

    assert (
        casd_command("predict", run, tmp_path / "phone.png", "--out", tmp_path / "out", "--no-pictures") == 0
    )
    assert [box["score"] for box in read_detections(tmp_path / "out")["annotations"]] == pytest.approx(
        expected.scores.tolist()
    )
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["detections.json"]


def test_eval_scores_the_classes_that_it_knows(run, scenes, tmp_path):
    assert casd_command("eval", run, scenes, "--out", tmp_path) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["left_out"] == ["<b>fish</b>", "café au lait", "花"]
    assert 0 <= results["metrics"]["AP50"] <= 100


def test_label_boxes_every_tag_and_nothing_else(run, scenes, tmp_path):
    table = tmp_path / "tags.csv"
    table.write_text("image,tags\nscene_0001.jpg,花;house\nscene_0002.jpg,\n", encoding="utf-8")
    assert (
        casd_command(
            "label", run, table, "--images", scenes.parent, "--format", "voc", "--out", tmp_path / "out"
        )
        == 0
    )
    labelled = load_dataset(str(tmp_path / "out"))
    assert [{labelled.classes[tag] for tag in image.tags} for image in labelled.images] == [
        {"花", "house"},
        set(),
    ]


@pytest.mark.skipif(not hasattr(cv2, "ximgproc"), reason="this OpenCV has no selective search")
def test_proposals_are_computed_and_converted(scenes, tmp_path):
    table = tmp_path / "tags.csv"
    table.write_text("image,tags\nscene_0001.jpg,cat\n")
    data = ["proposals", table, "--images", scenes.parent]
    assert casd_command(*data, "--generator", "selective_search", "--out", tmp_path / "a.pkl") == 0
    assert casd_command(*data, "--from", tmp_path / "a.pkl", "--out", tmp_path / "b.pkl") == 0
    images = load_dataset(str(table), ReadOptions(images=scenes.parent)).images
    [(computed, _)], [(converted, _)] = (
        read_proposals(tmp_path / name, images) for name in ("a.pkl", "b.pkl")
    )
    assert len(computed) > 50
    np.testing.assert_array_equal(computed, converted)


def test_bad_input_is_one_message_and_writes_nothing(tmp_path, capsys):
    (tmp_path / "tags.csv").write_text("image,tags\ngone.jpg,cat\n")
    assert casd_command("train", tmp_path / "tags.csv", "--out", tmp_path / "run") == 2
    assert "gone.jpg" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_without_detectron2_it_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda name: None)
    assert casd_command("demo") == 1
    assert "make env" in capsys.readouterr().err


def test_a_command_that_succeeds_shows_no_message_of_a_library(run, scenes, tmp_path):
    command = ["-m", "casd.cli", "predict", run, next(scenes.parent.glob("*.jpg")), "--out", tmp_path / "out"]
    errors = subprocess.run([sys.executable, *command], capture_output=True, check=True, text=True).stderr
    assert [line for line in errors.splitlines() if line and not line.startswith("Detecting")] == []


def test_check_prints_json_without_loading_torch(scenes):
    script = "import sys; from casd.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    output = subprocess.run(
        [sys.executable, "-c", script, "check", scenes, "--json"], capture_output=True, check=True
    )
    assert json.loads(output.stdout)["classes"] == ["car", "fish", "flower", "house"]
