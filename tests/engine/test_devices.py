import sys
import threading

import pytest
import torch
import torch.distributed as dist
from torch import nn

from casd import compat, parallel
from casd.engine import devices
from casd.engine.distributed import Cluster
from casd.errors import InputError
from casd.modeling.backbones import SplitBackbone
from tests.devices import needs_cuda
from tests.engine.runs import run
from tests.tiny import tiny_config


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


@pytest.mark.parametrize(
    ("device", "processes", "message"),
    [
        ("cuda:0", 2, "2 processes on one GPU"),
        ("cuda", 3, "3 GPUs were asked for, but this machine has 2"),
        ("cuda:2", 1, "cuda:2 was asked for, but this machine has 2"),
        ("mps", 1, "must be cpu, cuda or cuda:N"),
        ("gpu", 1, "must be cpu, cuda or cuda:N"),
    ],
)
def test_a_device_that_cannot_work_is_refused(two_gpus, device, processes, message):
    with pytest.raises(InputError, match=message):
        Cluster(processes).check(device)


def test_a_numbered_gpu_becomes_the_current_one(two_gpus, monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    devices.use_device(tiny_config(MODEL__DEVICE="cuda:1"))
    assert chosen == [torch.device("cuda:1")]


def test_a_gpu_without_triton_is_refused_only_where_the_model_needs_it(two_gpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "casd.modeling.pooling.max_triton", raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch, "zeros", lambda *shape, device: torch.empty(shape).zero_())
    devices.use_device(tiny_config("voc", MODEL__DEVICE="cuda"))
    with pytest.raises(InputError, match=r"need Triton, which does not work here \(.*triton"):
        devices.use_device(tiny_config("oicr_vgg16", MODEL__DEVICE="cuda"))


def test_many_threads_decode_at_once_but_few_use_the_gpu():
    threads, gpu = 6, torch.device("cuda")
    all_decoding, turns_full = threading.Barrier(threads), threading.Barrier(parallel.GPU_TURNS)
    on_gpu = set()

    def work(item):
        all_decoding.wait(timeout=60)
        with parallel.gpu_turn(gpu), parallel.gpu_turn(gpu):
            on_gpu.add(item)
            turns_full.wait(timeout=60)
            crowd = len(on_gpu)
            turns_full.wait(timeout=60)
            on_gpu.remove(item)
        return crowd

    assert set(parallel.prefetch(work, range(threads), threads)) == {parallel.GPU_TURNS}


@pytest.mark.parametrize("miners", [("SeedMiner", "ConfidentMiner"), ("CAPMiner", "CAPMiner")])
def test_threads_reach_the_device_only_within_a_turn(scenes, tmp_path, monkeypatch, miners):
    in_turn = []

    def noting(method):
        def noted(backbone, data):
            if threading.current_thread() is not threading.main_thread():
                in_turn.append(getattr(parallel._thread, "has_turn", False))
            return method(backbone, data)

        return noted

    for name in ("send", "frozen_maps"):
        monkeypatch.setattr(SplitBackbone, name, noting(getattr(SplitBackbone, name)))
    with parallel.operator_threads(2):
        run(scenes, tmp_path / "run", MODEL__REFINE__MINERS=miners, SOLVER__MAX_ITER=1)
    assert in_turn and all(in_turn)


@needs_cuda
def test_gradients_go_over_nccl(tmp_path):
    compat.join_processes(f"file://{tmp_path}/meeting", 0, 1, 0, 1)
    try:
        model = compat.distribute(nn.Linear(1, 1).cuda())
        model(torch.full((1,), 3.0, device="cuda")).backward()
        assert dist.get_backend(model.process_group) == "nccl"
        assert model.module.weight.grad.item() == 3
    finally:
        dist.destroy_process_group()
