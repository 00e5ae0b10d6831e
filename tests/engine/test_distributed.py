import os
import signal
from functools import partial

import pytest
import torch
from detectron2.utils import comm

from casd.engine import checkpoints
from casd.engine.distributed import Cluster, _free_local_url
from casd.errors import Failure, InputError
from tests.engine.runs import assert_same_weights, config_file, detections, losses, run, start_train_net


def finish(process, status=0):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == status, output
    return output


def assert_same_run(folder, alone):
    assert losses(folder)[0] == pytest.approx(losses(alone)[0], rel=1e-5)
    assert_same_weights(folder, alone, tolerance=1e-5)
    assert detections(folder)["images"] == detections(alone)["images"]
    best = [
        {box["image_id"]: box["score"] for box in detections(run)["annotations"][::-1]}
        for run in (folder, alone)
    ]
    assert best[0] == pytest.approx(best[1], abs=1e-4)


# SGD, because Adam would blow rounding errors in tiny gradients up into whole steps.
def settings(scenes):
    return {"DATASETS__TEST": (str(scenes),), "SOLVER__OPTIMIZER": "SGD"}


def test_four_processes_train_and_score_as_one(scenes, tmp_path):
    output = finish(
        start_train_net(config_file(scenes, tmp_path / "four", **settings(scenes)), "--num-gpus", "4")
    )
    assert "4 CPU processes over gloo" in output
    assert "copypaste: AP,AP50,AP75" in output
    assert_same_run(tmp_path / "four", run(scenes, tmp_path / "one", **settings(scenes)))


def test_two_machines_train_and_score_as_one(scenes, tmp_path):
    config = config_file(scenes, tmp_path / "two", **settings(scenes))
    flags = ["--num-machines", "2", "--dist-url", _free_local_url(), "--machine-rank"]
    for machine in [start_train_net(config, *flags, rank) for rank in "01"]:
        finish(machine)
    assert_same_run(tmp_path / "two", run(scenes, tmp_path / "one", **settings(scenes)))


def test_sigterm_to_the_launcher_saves_and_stops_every_process(scenes, tmp_path):
    process = start_train_net(config_file(scenes, tmp_path / "run", SOLVER__MAX_ITER=1000), "--num-gpus", "2")
    next(line for line in process.stdout if "iter: 0" in line)
    process.send_signal(signal.SIGTERM)
    output = finish(process, status=130)
    assert f"saved after step {checkpoints.read(tmp_path / 'run')['iteration']}." in output
    assert "Traceback" not in output


def fail_on_one_rank(how):
    if comm.get_rank() == 1:
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise InputError("photo 7 is bad")
    comm.synchronize()


@pytest.mark.parametrize(
    ("how", "message"), [("refused", "^photo 7 is bad$"), ("killed", "process 1 .* SIGKILL")]
)
def test_one_failure_ends_every_process_with_its_error(how, message):
    with pytest.raises(Failure, match=message):
        Cluster(2).run(partial(fail_on_one_rank, how), "cpu")


def test_more_gpus_than_exist_are_refused():
    with pytest.raises(InputError, match=f"this machine has {torch.cuda.device_count()}"):
        Cluster(torch.cuda.device_count() + 1).check("cuda")
