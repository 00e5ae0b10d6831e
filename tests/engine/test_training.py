import errno
import json
import os
import shutil
import signal

import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from casd.data.catalog import load_dataset
from casd.engine import checkpoints, seeding
from casd.engine.trainer import Trainer
from casd.errors import Failure, InputError, Stopped
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.proposals.files import write_proposals
from tests.devices import on_each_device
from tests.engine.runs import assert_same_weights, detections, losses, metrics, run, weights
from tests.modeling.models import NO_DROPOUT


def before_step(monkeypatch, when, action):
    step = Trainer.step

    def patched(trainer, number, samples):
        if number == when:
            action(trainer)
        return step(trainer, number, samples)

    monkeypatch.setattr(Trainer, "step", patched)


def die(trainer):
    raise SystemExit


@on_each_device
def test_a_run_leaves_its_losses_pictures_and_scores(scenes, tmp_path, device):
    folder = run(scenes, tmp_path / "run", DATASETS__TEST=(str(scenes),), VIS_PERIOD=2, MODEL__DEVICE=device)
    first, *_, last = metrics(folder)
    names = {"loss_mil", "loss_refine_1", "loss_refine_2", "loss_box_1", "loss_box_2", "loss_iw", "loss_lw"}
    assert first["iteration"] == 0
    assert all(first[name] > 0 for name in names | {"time", "attention_spread"})
    assert {"bbox/AP", "bbox/AP50", "bbox/AP75", "bbox/CorLoc"} <= last.keys()
    assert (folder / "last_checkpoint").read_text() == "model_final.pth"
    assert "picks/branch_1" in EventAccumulator(str(folder)).Reload().Tags()["images"]
    assert "class map" in (folder / "report.html").read_text()


@pytest.mark.parametrize("config", ["voc", "photos"])
def test_moving_the_annotated_boxes_changes_no_loss_and_no_detection(scenes, tmp_path, config):
    moved = shutil.copytree(scenes.parent, tmp_path / "moved") / scenes.name
    coco = json.loads(moved.read_text())
    for number, annotation in enumerate(coco["annotations"]):
        annotation["bbox"] = [number, 5, 20, 30]
    moved.write_text(json.dumps(coco))
    a, b = (
        run(data, tmp_path / name, config, DATASETS__TEST=(str(data),))
        for name, data in [("a", scenes), ("b", moved)]
    )
    assert losses(a) == losses(b)
    assert detections(a) == detections(b)
    assert_same_weights(a, b)


def test_the_seed_decides_the_weights_and_the_cache_does_not(scenes, tmp_path):
    cached = run(scenes, tmp_path / "cached")
    assert_same_weights(cached, run(scenes, tmp_path / "uncached", MODEL__BACKBONE__CACHE_GB=0.0))
    other = run(scenes, tmp_path / "other", SEED=1)
    assert not torch.equal(
        weights(cached)["roi_heads.classify.weight"], weights(other)["roi_heads.classify.weight"]
    )


@pytest.mark.parametrize(
    ("name", "ending"),
    [("voc", "death"), ("voc", signal.SIGINT), ("voc", signal.SIGTERM), ("photos", "death")],
)
def test_resuming_gives_the_unbroken_run(scenes, tmp_path, monkeypatch, name, ending):
    settings = {"name": name, "SOLVER__MAX_ITER": 6, "SOLVER__CHECKPOINT_PERIOD": 2}
    folder = tmp_path / "broken"
    with monkeypatch.context() as patch, pytest.raises(SystemExit if ending == "death" else Stopped):
        before_step(patch, 2, die if ending == "death" else lambda _: os.kill(os.getpid(), ending))
        run(scenes, folder, SEED=-1, **settings)
    saved = checkpoints.read(folder)
    assert saved["iteration"] == (1 if ending == "death" else 2)
    with monkeypatch.context() as patch:
        patch.setattr(seeding, "build_labeller", None)  # the stored seeds must do
        run(scenes, folder, resume=True, SEED=-1, **settings)
    assert_same_weights(
        folder, run(scenes, tmp_path / "unbroken", SEED=checkpoints.config_of(saved).SEED, **settings)
    )
    steps = [line["iteration"] for line in metrics(folder)]
    assert steps == sorted(set(steps))


def test_a_run_is_neither_overwritten_nor_resumed_on_other_data(scenes, tmp_path):
    folder = run(scenes, tmp_path / "run")
    before = {
        name: (folder / name).read_bytes() for name in ("model_final.pth", "config.yaml", "metrics.json")
    }
    with pytest.raises(InputError, match="already holds a run"):
        run(scenes, folder)
    changed = shutil.copytree(scenes.parent, tmp_path / "changed")
    shutil.copy(changed / "scene_0001.jpg", changed / "scene_0002.jpg")
    with pytest.raises(InputError, match="other photos or tags"):
        run(changed, folder, resume=True)
    with FileLock(folder / ".lock"), pytest.raises(InputError, match="Another run"):
        run(scenes, folder, resume=True)
    assert before == {name: (folder / name).read_bytes() for name in before}


def test_a_nan_names_its_step_and_images_and_spares_the_last_checkpoint(scenes, tmp_path, monkeypatch):
    before_step(monkeypatch, 2, lambda trainer: trainer.model.roi_heads.detect.bias.data.fill_(torch.nan))
    with pytest.raises(Failure, match=r"step 2, on scene_\d+\.jpg"):
        run(scenes, tmp_path / "run", SOLVER__CHECKPOINT_PERIOD=2)
    saved = checkpoints.read(tmp_path / "run")
    assert saved["iteration"] == 1
    assert all(tensor.isfinite().all() for tensor in saved["model"].values())


def test_a_full_disk_leaves_the_last_checkpoint_whole(scenes, tmp_path, monkeypatch):
    def half_save(contents, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before_step(monkeypatch, 2, lambda _: monkeypatch.setattr(torch, "save", half_save))
    with pytest.raises(Failure, match="No space left"):
        run(scenes, tmp_path / "run", SOLVER__CHECKPOINT_PERIOD=2)
    assert checkpoints.read(tmp_path / "run")["iteration"] == 1
    assert not [*(tmp_path / "run").glob("*partial"), *(tmp_path / "run").glob("model_final*")]


@pytest.mark.parametrize("name", ["voc", "photos"])
def test_a_proposal_file_with_500_1_or_0_boxes_trains(scenes, tmp_path, capsys, name):
    images = load_dataset(str(scenes)).images
    corners = torch.rand(500, 2, generator=torch.Generator().manual_seed(0)) * 100
    boxes = torch.cat([corners, corners + 60], 1).numpy()
    write_proposals(
        tmp_path / "boxes.pkl",
        images,
        [(boxes[: (0, 1)[k] if k < 2 else 500], None) for k in range(len(images))],
    )
    folder = run(
        scenes, tmp_path / "run", name, DATASETS__PROPOSAL_FILES_TRAIN=(str(tmp_path / "boxes.pkl"),)
    )
    assert all(torch.tensor(list(line.values())).isfinite().all() for line in losses(folder))
    assert f"no proposals for {images[0].name}:" in capsys.readouterr().out
    assert not (tmp_path / "cache" / "proposals").exists()


@on_each_device
def test_context_scores_are_prepared_for_cap(scenes, tmp_path, device):
    folder = run(
        scenes, tmp_path / "run", MODEL__REFINE__MINERS=("CAPMiner", "CAPMiner"), MODEL__DEVICE=device
    )
    stored = checkpoints.read_tensors(folder / "context.pth")["scores"]
    for image, visible in zip(load_dataset(str(scenes)).images, stored, strict=True):
        assert visible.shape[1] == len(image.tags)
        assert ((visible > 0) & (visible < 1)).all()


def test_resuming_with_other_proposals_scores_their_context_afresh(scenes, tmp_path):
    cap = {"MODEL__REFINE__MINERS": ("CAPMiner", "CAPMiner")}
    folder = run(scenes, tmp_path / "run", **cap)
    run(scenes, folder, resume=True, DATASETS__PRECOMPUTED_PROPOSAL_TOPK_TRAIN=9, **cap)
    assert {len(visible) for visible in checkpoints.read_tensors(folder / "context.pth")["scores"]} == {9}


def test_a_file_that_no_run_wrote_is_not_replaced(scenes, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"would replace config\.yaml"):
        run(scenes, tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_one_class_trains_given_negatives(scenes, tmp_path):
    table = tmp_path / "tags.csv"
    table.write_text(f"image,tags\n{scenes.parent}/scene_0001.jpg,cat\n{scenes.parent}/scene_0002.jpg,\n")
    folder = run(table, tmp_path / "run")
    assert checkpoints.read(folder)["classes"] == ["cat"]
    assert 0.01 < losses(folder)[0]["loss_mil"] < 1


def test_several_photos_in_a_cpu_pass_learn_the_same(scenes, tmp_path, monkeypatch):
    sizes, forward = set(), WeaklySupervisedDetector.losses
    settings = NO_DROPOUT | {"SOLVER__OPTIMIZER": "SGD", "SOLVER__IMS_PER_BATCH": 4}
    run(scenes, tmp_path / "one", **settings)
    monkeypatch.setattr(
        WeaklySupervisedDetector, "losses", lambda model, part: sizes.add(len(part)) or forward(model, part)
    )
    run(scenes, tmp_path / "four", SOLVER__IMS_PER_CPU_PASS=4, **settings)
    assert sizes == {4}
    assert_same_weights(tmp_path / "one", tmp_path / "four", tolerance=1e-5)
