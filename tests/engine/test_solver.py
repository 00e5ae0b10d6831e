import pytest

from casd.config import read_config
from casd.engine.solver import build_schedule, fit_schedule


def test_the_step_schedule_warms_up_and_falls():
    solver = read_config("oicr_vgg16").SOLVER
    rates = [build_schedule(solver)(step) for step in (0, 500, 39_999, 40_000)]
    assert rates == pytest.approx([0.000333, 0.001, 0.001, 0.0001])


def test_the_cosine_schedule_is_at_half_midway():
    solver = read_config("voc").SOLVER
    assert build_schedule(solver)(solver.MAX_ITER // 2) == pytest.approx(solver.BASE_LR / 2)


@pytest.mark.parametrize(
    ("images", "steps", "fall"),
    [(1250, 35_000, 20_000), (5000, 70_000, 40_000), (350_000, 585_663, 334_664), (10**6, 10**6, 571_429)],
)
def test_the_schedule_follows_the_data(images, steps, fall):
    solver = read_config("oicr_vgg16", ["SOLVER.REFERENCE_IMAGES", "5000"]).SOLVER
    fit_schedule(solver, images)
    assert (solver.MAX_ITER, *solver.STEPS) == pytest.approx((steps, fall), abs=1)
