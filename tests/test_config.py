import pytest
import torch
from detectron2.modeling import build_model

from casd.config import read_config
from casd.engine.validation import check_config
from casd.errors import Failure, InputError, explaining_failures
from tests.tiny import tiny_config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["SOLVER.MAX_ITERS", "5"], "Did you mean SOLVER.MAX_ITER?"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER cannot be many"),
        (["SOLVER.MAX_ITER"], "KEY VALUE pairs"),
        (["SOLVER.MAX_ITER", "0"], "at least 1"),
        (["PROPOSALS.GENERATOR", "edgeboxes"], "grouping, selective_search"),
        (["MODEL.REFINE.MINERS", "['OICR']"], "no miner 'OICR'"),
    ],
)
def test_a_bad_setting_says_what_to_do(settings, message):
    with pytest.raises(InputError, match=message):
        check_config(read_config("voc", settings))


def test_settings_keep_the_type_of_their_key():
    cfg = read_config(
        "voc", ["OUTPUT_DIR", "2024", "SOLVER.BASE_LR", "1", "DATASETS.TRAIN", "my photos/tags.csv"]
    )
    assert (cfg.OUTPUT_DIR, cfg.SOLVER.BASE_LR, cfg.DATASETS.TRAIN) == ("2024", 1.0, ("my photos/tags.csv",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SOLVER:\n  BASE_RL: 1.0", "Did you mean SOLVER.BASE_LR"),
        ("SEED: !!python/object/apply:os.getpid []", "not a usable config"),
    ],
)
def test_a_bad_config_file_is_refused(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(str(tmp_path / "bad.yaml"))


def test_weights_that_cannot_be_had_say_what_to_do(monkeypatch):
    def offline(*arguments):
        raise ConnectionError("no route")

    monkeypatch.setattr("casd.modeling.backbones.base.hf_hub_download", offline)
    model = build_model(tiny_config(MODEL__BACKBONE__PRETRAINED="some/model")).eval()
    with pytest.raises(InputError, match=r"some/model \(no route\).*MODEL.BACKBONE.PRETRAINED"):
        model([{"image": torch.zeros(3, 40, 40)}])


def test_running_out_of_memory_says_what_to_lower():
    with pytest.raises(Failure, match="Out of memory"), explaining_failures():
        torch.empty(2**60, dtype=torch.uint8)
