"""Several processes: what they send each other, how long they wait, and whom they blame."""

import time
from functools import partial

import pytest
import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import nn

from casd import compat
from casd.engine import watchdog
from casd.engine.distributed import Cluster
from casd.engine.watchdog import Watchdog
from casd.errors import Failure
from casd.parallel import from_main

PATIENCE = 2


def prepare_slowly_then_stall(folder):
    def prepare():
        time.sleep(2 * PATIENCE)
        return torch.arange(3)

    comm.all_gather = dist.all_gather = None  # a gather holds a copy for every process
    (folder / f"prepared by {comm.get_rank()}").write_text(str(from_main(prepare).tolist()))
    model = compat.distribute(nn.Linear(1, 1))
    with watchdog.watching():
        if comm.get_rank() == 1:
            time.sleep(600)
        with watchdog.exchanging():
            model(torch.ones(1)).backward()


def test_preparation_may_be_slow_and_is_broadcast_but_a_stalled_step_names_its_process(tmp_path):
    with pytest.raises(Failure, match="stalled for 2 seconds: process 1 of 2 is missing"):
        Cluster(2, patience=PATIENCE).run(partial(prepare_slowly_then_stall, tmp_path), "cpu")
    assert [path.read_text() for path in tmp_path.glob("prepared by *")] == ["[0, 1, 2]"] * 2


def watching_steps(*marks):
    dog = Watchdog(len(marks))
    for pulse, count in zip(dog.pulses, marks, strict=True):
        pulse.marks, pulse.in_step, pulse.exchanging = count, True, count % 2 == 1
    dog.still_for(1)
    return dog


def test_any_progress_and_any_work_between_steps_restart_the_clock():
    dog = watching_steps(5, 4)
    assert [dog.still_for(1), dog.still_for(1)] == [1, 2]
    dog.pulses[1].marks += 1
    assert [dog.still_for(1), dog.still_for(1)] == [0, 1]
    dog.pulses[0].in_step = False  # scoring, or saving
    assert dog.still_for(1000) == 0


@pytest.mark.parametrize(
    ("marks", "frozen", "missing"), [((5, 5, 5), 2, [2]), ((4, 5, 4), None, [0, 2]), ((5, 5, 5), None, [])]
)
def test_the_missing_process_is_the_frozen_one_or_else_the_last(monkeypatch, marks, frozen, missing):
    dog = watching_steps(*marks)

    def beat(seconds):
        for rank, pulse in enumerate(dog.pulses):
            pulse.beats += rank != frozen

    monkeypatch.setattr(watchdog.time, "sleep", beat)
    assert dog.missing() == missing
