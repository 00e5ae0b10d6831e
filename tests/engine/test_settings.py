"""A changed setting is honoured or refused."""

from collections import Counter
from pathlib import Path

import pytest
import torch
import yaml
from detectron2.config import get_cfg
from detectron2.modeling import BACKBONE_REGISTRY

from casd.config import flatten, read_config
from casd.data.dataset import TaggedImage
from casd.data.loader import epoch_photos
from casd.engine import checkpoints, settings
from casd.errors import InputError
from casd.modeling.backbones import ViTBackbone
from tests.engine.runs import run, weights
from tests.engine.test_checkpoints import RELEASED
from tests.tiny import tiny_config


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("MODEL.RPN.POSITIVE_FRACTION", 0.1),  # though ROI_HEADS has a key of this name, which acts
        ("MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE", "giou"),
        ("TEST.PRECISE_BN.ENABLED", True),
        ("SOLVER.NESTEROV", True),  # with AdamW
        ("SOLVER.CLIP_GRADIENTS.CLIP_VALUE", 5.0),  # with clipping off
        ("MODEL.BACKBONE.FREEZE_AT", 4),  # on a ViT
    ],
)
def test_a_changed_key_that_nothing_reads_is_refused_before_any_work(scenes, tmp_path, key, value):
    with pytest.raises(InputError, match=f"^{key} would have no effect"):
        run(scenes, tmp_path / "run", **{key: value})
    assert not (tmp_path / "cache").exists() and not (tmp_path / "run" / "config.yaml").exists()


@pytest.mark.parametrize("name", ["voc", "photos"])
def test_no_key_is_first_read_too_late_to_count(scenes, tmp_path, monkeypatch, name):
    seen = []
    monkeypatch.setattr(settings, "refuse_unread", lambda cfg, *_: seen.extend([cfg, set(cfg.keys_read)]))
    run(scenes, tmp_path / "run", name, DATASETS__TEST=(str(scenes),))
    cfg, read_in_time = seen
    # A labeller's own backbone reads this, for a head that it never runs.
    read_in_time.add("MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION")
    assert not (cfg.keys_read - read_in_time) & dict(flatten(get_cfg())).keys()


def test_a_key_that_only_a_users_own_part_reads_is_accepted(monkeypatch):
    def own_backbone(cfg, input_shape):
        cfg.MODEL.BACKBONE.NUM_BLOCKS = cfg.MODEL.RESNETS.NUM_GROUPS
        return ViTBackbone(cfg, input_shape)

    monkeypatch.setitem(BACKBONE_REGISTRY._obj_map, "Own", own_backbone)
    cfg = settings.resolve(tiny_config(MODEL__BACKBONE__NAME="Own", MODEL__RESNETS__NUM_GROUPS=3))
    with pytest.raises(InputError, match="NUM_GROUPS"):
        settings.refuse_unread(cfg)
    assert len(checkpoints.new_model(cfg, ["cat"]).backbone.blocks) == 3
    settings.refuse_unread(cfg)


def test_a_key_of_a_part_that_is_switched_off_is_named(caplog):
    settings.refuse_unread(settings.resolve(read_config("voc", ["SOLVER.STEPS", "7"])))
    assert "SOLVER.STEPS has no effect" in caplog.text


def test_what_a_run_was_trained_with_is_no_change_and_scoring_passes_over_the_solver():
    cfg = settings.resolve(read_config("voc", ["MODEL.MASK_ON", "True", "SOLVER.GAMMA", "0.5"]))
    settings.refuse_unread(cfg, {"config": cfg.dump()})
    with pytest.raises(InputError, match=r"^MODEL\.MASK_ON would"):
        settings.refuse_unread(cfg, training=False)


def test_a_released_config_with_another_detectron2s_keys_starts_a_run(scenes, tmp_path, caplog):
    dump = yaml.safe_load(checkpoints.read(RELEASED)["config"])
    dump["SOLVER"] |= {"KEY_OF_THE_FUTURE": 3}
    dump["MODEL"]["HEAD_OF_THE_FUTURE"] = {"NAME": ""}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(dump))
    run(scenes, tmp_path / "run", name=str(tmp_path / "config.yaml"), SOLVER__MAX_ITER=1)
    assert "MODEL.HEAD_OF_THE_FUTURE, SOLVER.KEY_OF_THE_FUTURE" in caplog.text


def test_the_reference_world_size_scales_the_recipe():
    solver = settings.resolve(read_config("casd_vgg16", ["SOLVER.REFERENCE_WORLD_SIZE", "1"]), 4).SOLVER
    assert (solver.IMS_PER_BATCH, solver.BASE_LR, solver.MAX_ITER, *solver.STEPS) == (
        4,
        0.004,
        25_000,
        12_500,
    )


def test_amp_means_bfloat16():
    cfg = settings.resolve(tiny_config(SOLVER__AMP__ENABLED=True, MODEL__PRECISION="auto"))
    assert cfg.MODEL.PRECISION == "bfloat16"
    with pytest.raises(InputError, match="Choose one"):
        settings.resolve(tiny_config(SOLVER__AMP__ENABLED=True, MODEL__PRECISION="float32"))


def test_a_resumed_run_uses_its_new_decay_momentum_and_clipping(scenes, tmp_path):
    folder = run(scenes, tmp_path / "run", SOLVER__MAX_ITER=1, SOLVER__OPTIMIZER="SGD")
    before = weights(folder)["roi_heads.classify.weight"]
    changed = {
        "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
        "SOLVER.BASE_LR": 0.1,
        "SOLVER.WEIGHT_DECAY": 5.0,
        "SOLVER.MOMENTUM": 0.0,
        "SOLVER.CLIP_GRADIENTS.ENABLED": True,
        "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": 1e-12,
    }
    run(scenes, folder, resume=True, SOLVER__MAX_ITER=2, SOLVER__OPTIMIZER="SGD", **changed)
    # With no gradient and no momentum left, the step is the decay alone.
    torch.testing.assert_close(weights(folder)["roi_heads.classify.weight"], before * (1 - 0.1 * 5.0))


def test_photos_with_a_rare_tag_are_repeated():
    images = [TaggedImage("", Path(), 9, 9, tags) for tags in [(0,)] * 14 + [(0, 1), ()]]
    cfg = tiny_config(
        DATALOADER__SAMPLER_TRAIN="RepeatFactorTrainingSampler", DATALOADER__REPEAT_THRESHOLD=9 / 16
    )
    assert Counter(epoch_photos(cfg, images)) == dict.fromkeys(range(16), 1) | {14: 3}


@pytest.mark.parametrize(
    ("name", "trained"), [("oicr_vgg16", [False, False, True]), ("casd_r50", [False, False])]
)
def test_freeze_at_counts_stages(name, trained):
    blocks = checkpoints.new_model(tiny_config(name, MODEL__BACKBONE__FREEZE_AT=4), ["cat"]).backbone.blocks
    assert [any(weight.requires_grad for weight in block.parameters()) for block in blocks] == trained
    with pytest.raises(InputError, match="FREEZE_AT must be from 2 to 5"):
        checkpoints.new_model(tiny_config(name, MODEL__BACKBONE__FREEZE_AT=0), ["cat"])


def test_the_pixel_mean_follows_the_input_format_and_reaches_the_caches_fingerprint():
    usual, changed = (
        checkpoints.new_model(tiny_config(**keys), ["cat"]).backbone
        for keys in ({}, {"MODEL.PIXEL_MEAN": [1.0, 2.0, 3.0]})
    )
    changed.load_state_dict(usual.state_dict())
    assert changed.mean.flatten().tolist() == [3, 2, 1] and torch.equal(changed.std, usual.std)
    assert changed.fingerprint() != usual.fingerprint()


def test_a_released_run_goes_on_ignoring_what_it_ignored_in_training():
    checkpoint = {"format": 1, "config": "MODEL: {PIXEL_STD: [9, 9, 9], BACKBONE: {FREEZE_AT: 0}}"}
    model = checkpoints.config_of(checkpoint).MODEL
    assert (model.PIXEL_STD, model.BACKBONE.FREEZE_AT) == ([1, 1, 1], 2)


def test_box_weights_that_cannot_be_honoured_are_refused():
    with pytest.raises(InputError, match="x and y alike"):
        settings.resolve(tiny_config(MODEL__ROI_BOX_HEAD__BBOX_REG_WEIGHTS=(10.0, 3.0, 5.0, 5.0)))
