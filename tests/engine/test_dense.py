"""The dense detector in a run: it learns, and every tool drives it."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

import casd
from casd.config import read_config
from casd.data.catalog import load_dataset
from casd.engine import checkpoints, settings
from casd.engine.solver import fit_schedule
from casd.errors import InputError
from casd.modeling.boxes import pairwise_iou
from casd.modeling.dense import DenseDetector
from casd.parallel import operator_threads
from tests.blocks import SIDE
from tests.commands.calls import casd_command, read_detections, read_results, visible_files
from tests.devices import on_each_device
from tests.engine.examples import GOOD_AP50, SCORING, TRAINING
from tests.engine.runs import assert_same_weights, config_file, losses, metrics, run, start_train_net
from tests.engine.test_checkpoints import RELEASED
from tests.engine.test_distributed import finish
from tests.tiny import tiny_config

COMMANDS_PAGE = (Path(__file__).parents[2] / "docs/commands.md").read_text()
LEARNING = {
    "name": "photos",
    "INPUT__MIN_SIZE_TEST": SIDE,
    "MODEL__ROI_BOX_HEAD__FC_DIM": 32,
    "LABELLER__CLASS_MAPS__TAG_STEPS": 40,
    "LABELLER__CLASS_MAPS__TAG_BATCH": 8,
    "SOLVER__BASE_LR": 0.01,
    "SOLVER__MAX_ITER": 150,
}


@pytest.fixture(scope="module")
def trained(blocks, tmp_path_factory):
    """From tags alone."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASD_CACHE", str(folder / "cache"))
        return run(blocks[0], folder / "run", DATASETS__TEST=(str(blocks[1]),), **LEARNING)


def test_it_finds_the_objects_of_other_scenes(trained):
    assert metrics(trained)[-1]["bbox/AP50"] > GOOD_AP50
    assert "Class score" in (trained / "report.html").read_text()


def test_the_commands_use_it(trained, blocks, tmp_path):
    photos = blocks[1].parent
    assert casd_command("eval", trained, blocks[1], "--out", tmp_path / "scores") == 0
    assert read_results(tmp_path / "scores")["metrics"]["AP50"] == metrics(trained)[-1]["bbox/AP50"]
    assert casd_command("predict", trained, photos, "--out", tmp_path / "found") == 0
    predicted, scored = (read_detections(tmp_path / name)["annotations"] for name in ("found", "scores"))
    assert [box["bbox"] for box in predicted] == [box["bbox"] for box in scored]
    assert casd_command("label", trained, blocks[1], "--format", "coco", "--out", tmp_path / "boxes") == 0
    labelled, truth = load_dataset(str(tmp_path / "boxes")), load_dataset(str(blocks[1]))
    assert [image.tags for image in labelled.images] == [image.tags for image in truth.images]


@on_each_device
def test_photos_of_mixed_shapes_in_one_pass_get_what_they_would_alone(trained, blocks, device, monkeypatch):
    photos = [
        Image.open(blocks[1].with_name(f"00{n}.png")).resize((SIDE + 50 * (n % 2), SIDE)) for n in range(5)
    ]
    detector = casd.load(trained, device)
    monkeypatch.setattr(DenseDetector, "images_per_test_pass", len(photos))
    for together, alone in zip(detector(photos), map(detector, photos), strict=True):
        assert together.image_size == alone.image_size
        torch.testing.assert_close(together.scores[:3], alone.scores[:3], rtol=0.01, atol=0)
        torch.testing.assert_close(
            together.pred_boxes.tensor[0], alone.pred_boxes.tensor[0], rtol=0, atol=0.1
        )


def test_the_view_that_the_seeds_chose_is_kept_unless_a_size_is_given(blocks, tmp_path):
    wanted = {"DATASETS__BOXES": str(blocks[0]), "MODEL__DENSE__SMALL_SEED_SIDE": 5.0}
    folder, image = (
        run(blocks[0], tmp_path / "run", "photos", **wanted),
        load_dataset(str(blocks[1])).images[1],
    )
    sizes = [casd.load(folder, size=size).model.test_record(image)["views"][0].size for size in (None, 98)]
    assert sizes == [(140, 140), (98, 98)]


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    assert casd_command("export", trained, "--out", path) == 0
    return path


@pytest.mark.parametrize("size", [(SIDE, SIDE), (84, 84), (900, 500), (33, 400), (1, 1)])
def test_the_exported_file_gives_the_runs_detections_at_any_size(trained, exported, blocks, size):
    photo = Image.open(blocks[1].with_name("001.png")).resize(size)
    model, wanted = onnxruntime.InferenceSession(exported), casd.load(trained, "cpu")(photo)[:2]
    boxes, scores, labels = model.run(["boxes", "scores", "labels"], {"image": np.array(photo)})
    np.testing.assert_allclose(scores[:2], wanted.scores, rtol=0.02)
    # The second box is one of several strays that nearly tie, so only its score is stable.
    assert labels[0] == wanted.pred_classes[0]
    np.testing.assert_allclose(boxes[0], wanted.pred_boxes.tensor[0], atol=0.005 * max(size))
    assert (np.diff(scores) <= 0).all()


def test_the_onnx_example_names_the_block(exported, blocks, monkeypatch, capsys):
    monkeypatch.chdir(exported.parent)
    Image.open(blocks[1].with_name("001.png")).save("photo.jpg", quality=95)
    exec(re.findall(r"```python\n([^`]*)```", COMMANDS_PAGE.split("## ONNX")[1])[0], {})
    assert capsys.readouterr().out.lower().startswith("blue ")
    assert bytes(Path(casd.__file__).parent) not in exported.read_bytes()


def test_a_file_that_disagrees_with_the_run_is_not_kept(trained, exported, tmp_path, monkeypatch, capsys):
    other = checkpoints.read(trained)
    other["model"]["roi_heads.classify.bias"] -= 2
    checkpoints.write_tensors(tmp_path / "other.pth", other | {"path": ""})
    monkeypatch.setattr("casd.commands.export.build_model", lambda *_: onnx.load(exported))
    assert casd_command("export", tmp_path / "other.pth", "--out", tmp_path / "out" / "model.onnx") == 1
    assert "was not kept" in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


def test_export_refuses_other_files_folders_and_other_detectors(trained, tmp_path, capsys):
    (tmp_path / "mine.onnx").write_text("mine")
    for source, out, message in [
        (trained, tmp_path / "mine.onnx", "did not write"),
        (trained, tmp_path, "is a folder"),
        (RELEASED, tmp_path / "model.onnx", "--config photos"),
    ]:
        assert casd_command("export", source, "--out", out) == 2
        assert message in capsys.readouterr().err
    assert visible_files(tmp_path) == {"mine.onnx": b"mine"}


def test_detectron2s_tools_predict_and_score_with_it(script, blocks):
    truth, best = load_dataset(str(blocks[1])).objects[1], script["found"][0]
    assert best.pred_classes.tolist() == truth.classes.tolist()
    assert pairwise_iou(best.pred_boxes.tensor, torch.from_numpy(truth.boxes)) > 0.5
    exec(SCORING, script)
    assert script["results"]["bbox"]["AP50"] > GOOD_AP50


def test_the_default_predictor_gives_our_boxes_when_it_does_not_resize(script, trained):
    script["cfg"].INPUT.MIN_SIZE_TEST = 0
    stock = script["DefaultPredictor"](script["cfg"])(script["bgr"])["instances"]
    torch.testing.assert_close(
        stock.pred_boxes.tensor, casd.load(trained, "cpu")(script["bgr"]).pred_boxes.tensor
    )


def test_a_records_own_proposals_are_used(script):
    model, best = script["DefaultPredictor"](script["cfg"]).model, script["found"].pred_boxes.tensor[:1]
    proposals = Instances((SIDE, SIDE), proposal_boxes=Boxes(best))
    (output,) = model([{"image": torch.from_numpy(script["bgr"]).permute(2, 0, 1), "proposals": proposals}])
    assert len(output["instances"]) <= 3
    assert pairwise_iou(output["instances"].pred_boxes.tensor[:1], best) > 0.5


def test_the_default_trainer_trains_it(script, tmp_path):
    script["cfg"].merge_from_list(
        ["SOLVER.MAX_ITER", 40, "SOLVER.WARMUP_ITERS", 4, "MODEL.BACKBONE.PRETRAINED", ""]
    )
    exec(TRAINING, script)
    first, last = (json.loads(line) for line in (tmp_path / "metrics.json").read_text().splitlines()[:2])
    assert last["loss_cell_box"] < first["loss_cell_box"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_second_core_changes_no_weight(scenes, tmp_path, precision):
    for cores in 1, 2:
        with operator_threads(cores):
            run(scenes, tmp_path / str(cores), "photos", SOLVER__IMS_PER_BATCH=8, MODEL__PRECISION=precision)
            assert torch.get_num_threads() == cores
    assert_same_weights(tmp_path / "1", tmp_path / "2")


def test_two_processes_learn_together(blocks, tmp_path):
    config = config_file(blocks[0], tmp_path / "run", DATASETS__TEST=(str(blocks[1]),), **LEARNING)
    finish(start_train_net(config, "--num-gpus", "2"))
    assert metrics(tmp_path / "run")[-1]["bbox/AP50"] > GOOD_AP50


@on_each_device
def test_it_trains_where_most_photos_have_no_object(blocks, tmp_path, device):
    coco = json.loads(blocks[0].read_text())
    data = blocks[0].with_name("sparse.json")
    data.write_text(json.dumps(coco | {"annotations": coco["annotations"][:3]}))
    folder = run(data, tmp_path / "run", "photos", DATASETS__BOXES=str(data), MODEL__DEVICE=device)
    assert 0 < losses(folder)[0]["total_loss"] < float("inf")


@pytest.mark.parametrize("photos", [10, 350, 3000, 100_000])
def test_the_schedule_is_never_too_short(photos):
    solver = read_config("photos").SOLVER
    fit_schedule(solver, photos)
    seen = solver.MAX_ITER * solver.IMS_PER_BATCH
    assert seen >= max(600, 2 * photos, 11 * min(photos, 3000))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("DATALOADER.MAPPER", "RegionMapper", "go together"),
        ("LABELLER.NAME", "", "needs a LABELLER.NAME"),
        ("INPUT.RANDOM_FLIP", "horizontal", "stored features"),
        ("TEST.AUG.ENABLED", True, "sees a photo once"),
        ("MODEL.DENSE.CHANNELS", 30, "multiple of 4"),
        ("MODEL.DENSE.CROP_PATCHES", (8,), "rows and columns"),
        ("MODEL.DENSE.MIN_PATCHES", 5000, "cannot be above"),
        ("MODEL.DENSE.DRAWN_SHARE", 2.0, "from 0 to 1"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(key, value, message):
    with pytest.raises(InputError, match=message):
        settings.resolve(tiny_config("photos", **{key: value}))
