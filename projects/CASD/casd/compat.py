"""Every way round a fault in Detectron2.

Where it is simpler to do without a stock part than to patch it, the project has its own: the VOC reader and
evaluator, checkpoints, the training loader and test-time augmentation. docs/design.md gives the reasons.
"""

from datetime import timedelta

import torch
import torch.distributed as dist
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager
from torch import nn
from torch.nn.parallel import DistributedDataParallel

# Processes wait for each other through preparation, which can take hours.
TIMEOUT = timedelta(hours=24)


def silence_telemetry() -> None:
    """iopath prints a traceback at the first file that it opens, for want of a telemetry package."""
    PathManager.set_logging(False)


def join_processes(
    url: str, cuda: bool, local_rank: int, per_machine: int, machine_rank: int, machines: int
) -> None:
    """Set up `detectron2.utils.comm`, as its launcher would if it did not demand CUDA."""
    if cuda:
        torch.cuda.set_device(local_rank)
    dist.init_process_group(
        "nccl" if cuda else "gloo",
        init_method=url,
        world_size=machines * per_machine,
        rank=machine_rank * per_machine + local_rank,
        timeout=TIMEOUT,
    )
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(per_machine, timeout=TIMEOUT)


def distribute(model: nn.Module) -> nn.Module:
    """`create_ddp_model` names a GPU even on the CPU."""
    return model if comm.get_world_size() == 1 else DistributedDataParallel(model, broadcast_buffers=False)


def on_any_process(flag: bool) -> bool:
    """Agree on a flag. `comm.all_gather` would pickle it, and make two round trips."""
    if comm.get_world_size() == 1:
        return flag
    flags = torch.tensor(int(flag))
    dist.all_reduce(flags, group=comm._get_global_gloo_group())
    return bool(flags)
