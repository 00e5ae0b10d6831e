"""The frozen transformers in 8-bit integers."""

import pytest
import torch
from detectron2.modeling import build_model
from torch import nn

from casd.modeling.int8 import Int8Linear, round_linear_layers, uses_int8
from tests.tiny import tiny_config

ROUNDED = tiny_config("photos", MODEL__FROZEN_INT8=True, MODEL__DEVICE="cpu")
pytestmark = pytest.mark.skipif(not uses_int8(ROUNDED), reason="needs an x86 processor")


def error(found, wanted):
    return ((found - wanted).norm(dim=-1) / (wanted - wanted.mean(-2, keepdim=True)).norm(dim=-1)).max()


@torch.no_grad()
def test_a_huge_token_or_channel_does_not_spoil_the_others():
    torch.manual_seed(0)
    model, tokens = nn.Sequential(nn.Linear(64, 48)), torch.randn(2, 400, 64)
    tokens[:, 0] *= 100
    tokens[..., 5] += 500
    wanted = model(tokens)
    round_linear_layers(model)
    assert isinstance(model[0], Int8Linear)
    assert error(model(tokens), wanted) < 0.03


@torch.no_grad()
def test_weights_that_are_loaded_later_are_the_ones_used():
    plain, rounded = (
        build_model(cfg).backbone for cfg in (tiny_config("photos", MODEL__DEVICE="cpu"), ROUNDED)
    )
    photo = [torch.randint(256, (3, 56, 70), dtype=torch.uint8)]
    rounded.frozen_maps(photo)
    rounded.load_state_dict(plain.state_dict())
    found, wanted = (one.frozen_maps(photo)[0]["features"].flatten(1).T for one in (rounded, plain))
    assert error(found, wanted) < 0.03
    assert rounded.fingerprint() != plain.fingerprint()


def test_bfloat16_is_left_alone():
    assert not uses_int8(tiny_config("photos", MODEL__FROZEN_INT8=True, MODEL__PRECISION="bfloat16"))
