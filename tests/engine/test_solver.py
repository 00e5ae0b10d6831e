import math
from pathlib import Path

import pytest
import torch
from torch import nn

from casd.config import read_config
from casd.engine import checkpoints
from casd.engine.solver import build_clipper, build_optimizer, build_schedule, fit_schedule, restore_optimizer
from casd.engine.trainer import Trainer
from casd.errors import InputError


def solver_of(name, **settings):
    pairs = [(f"SOLVER.{key.replace('__', '.')}", str(value)) for key, value in settings.items()]
    return read_config(name, [word for pair in pairs for word in pair]).SOLVER


def test_the_step_schedule_warms_up_and_falls():
    solver = read_config("oicr_vgg16").SOLVER
    rates = [build_schedule(solver)(step) for step in (0, 500, 39_999, 40_000)]
    assert rates == pytest.approx([0.000333, 0.001, 0.001, 0.0001])


def test_the_cosine_schedule_is_multiplied_by_its_warmup():
    rate_at = build_schedule(solver_of("voc", MAX_ITER=2400, WARMUP_ITERS=150, WARMUP_FACTOR=0.04, BASE_LR=3))
    for step in range(2400):
        warmup = min(1, 0.04 + 0.96 * step / 150)
        assert rate_at(step) == pytest.approx(
            3 * warmup * (1 + math.cos(math.pi * step / 2400)) / 2, rel=1e-9
        )


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"WARMUP_METHOD": "constant", "WARMUP_ITERS": 2}, [0.25, 0.25, 1, 1, 1, 1, 1, 1]),
        ({"WARMUP_ITERS": 500}, [0.25, 0.625, 1, 1, 1, 1, 1, 1]),
        ({"WARMUP_ITERS": 0, "STEPS": (6, 2, 2, 8, 99)}, [1, 1, 0.25, 0.25, 0.25, 0.25, 0.125, 0.125]),
    ],
)
def test_a_short_schedule(settings, rates):
    solver = solver_of("oicr_vgg16", MAX_ITER=8, BASE_LR=1, GAMMA=0.5, WARMUP_FACTOR=0.25, **settings)
    assert list(map(build_schedule(solver), range(8))) == pytest.approx(rates)


@pytest.mark.parametrize(
    ("images", "steps", "fall"),
    [(1250, 35_000, 20_000), (5000, 70_000, 40_000), (350_000, 585_663, 334_664), (10**6, 10**6, 571_429)],
)
def test_the_schedule_follows_the_data(images, steps, fall):
    solver = read_config("oicr_vgg16", ["SOLVER.REFERENCE_IMAGES", "5000"]).SOLVER
    fit_schedule(solver, images)
    assert (solver.MAX_ITER, *solver.STEPS) == pytest.approx((steps, fall), abs=1)


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm, self.head = nn.Linear(2, 2), nn.LayerNorm(2), nn.Linear(2, 2)

    def rate_factors(self, solver):
        return {self.head: solver.REFINE_LR_FACTOR}


def each_parameter(optimizer, key):
    return {name: group[key] for group in optimizer.param_groups for name in group["param_names"]}


def stepped(solver, model):
    optimizer = build_optimizer(solver, model)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    return optimizer


def test_rates_follow_a_part_and_decay_the_kind_of_parameter():
    solver = solver_of("oicr_vgg16", WEIGHT_DECAY=0.1, WEIGHT_DECAY_BIAS=0.2, WEIGHT_DECAY_NORM=0.3)
    optimizer = build_optimizer(solver, nn.Sequential(Parts()))
    factors, decays = each_parameter(optimizer, "lr_factor"), each_parameter(optimizer, "weight_decay")
    names = "0.body.weight", "0.body.bias", "0.norm.weight", "0.head.weight", "0.head.bias"
    assert [factors[name] for name in names] == [1, 2, 2, 10, 20]
    assert [decays[name] for name in names] == [0.1, 0.2, 0.3, 0.1, 0.2]


def test_resuming_keeps_the_running_averages_and_takes_the_new_settings():
    model, before = Parts(), solver_of("oicr_vgg16")
    old = stepped(before, model)
    new = build_optimizer(solver_of("oicr_vgg16", WEIGHT_DECAY=0.5, MOMENTUM=0.6, REFINE_LR_FACTOR=1), model)
    restore_optimizer(new, model, old.state_dict(), before)
    in_use = [each_parameter(new, key)["head.weight"] for key in ("weight_decay", "momentum", "lr_factor")]
    assert in_use == [0.5, 0.6, 1]
    for parameter in model.parameters():
        torch.testing.assert_close(new.state[parameter], old.state[parameter])


def test_resuming_with_another_optimiser_starts_its_averages_afresh(caplog):
    model, before = Parts(), solver_of("oicr_vgg16")
    saved = stepped(before, model).state_dict()
    new = build_optimizer(solver_of("oicr_vgg16", OPTIMIZER="AdamW"), model)
    restore_optimizer(new, model, saved, before)
    assert not new.state and "start afresh" in caplog.text


def test_a_released_optimiser_state_reaches_its_parameters_in_other_groups():
    checkpoint = checkpoints.read(Path(__file__).parent / "format_1")
    cfg = checkpoints.config_of(checkpoint)
    cfg.MODEL.DEVICE, cfg.SOLVER.REFINE_LR_FACTOR = "cpu", 3.0
    model = checkpoints.restore_model(cfg, checkpoint, checkpoint["classes"])
    trainer = Trainer(cfg, model, {})
    trainer.resume(checkpoint)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    weights_then_biases = sorted(trained, key=lambda parameter: parameter.ndim == 1)
    for position, parameter in enumerate(weights_then_biases):
        torch.testing.assert_close(
            trainer.optimizer.state[parameter], checkpoint["optimizer"]["state"][position]
        )
    assert each_parameter(trainer.optimizer, "lr_factor")["roi_heads.branches.0.weight"] == 3


@pytest.mark.parametrize(
    ("kind", "gradient"),
    [("value", [1, 1, 1]), ("norm", [0.6, 0.8, 1]), ("full_model", [3 / 13, 4 / 13, 12 / 13])],
)
def test_gradients_are_clipped(kind, gradient):
    model = nn.Linear(2, 1)
    model.weight.grad, model.bias.grad = torch.tensor([[3.0, 4.0]]), torch.tensor([12.0])
    clip = solver_of("voc", CLIP_GRADIENTS__ENABLED=True, CLIP_GRADIENTS__CLIP_TYPE=kind).CLIP_GRADIENTS
    build_clipper(clip, model)()
    assert [*model.weight.grad[0].tolist(), model.bias.grad.item()] == pytest.approx(gradient, rel=1e-5)
    clip.CLIP_TYPE = "global"
    with pytest.raises(InputError, match="value, norm or full_model"):
        build_clipper(clip, model)
