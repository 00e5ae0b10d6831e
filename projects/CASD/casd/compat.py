"""Every way round a fault in Detectron2.

Where it is simpler to do without a stock part than to patch it, the project has its own: the VOC reader and
evaluator, checkpoints, the training loader and test-time augmentation. docs/design.md gives the reasons.
"""

import logging
from datetime import timedelta

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager
from torch import nn
from torch.nn.parallel import DistributedDataParallel

logger = logging.getLogger(__name__)

# Preparation may take as long as it needs. engine/watchdog.py catches a step that stalls.
TIMEOUT = timedelta(days=365)


def silence_telemetry() -> None:
    """iopath prints a traceback at the first file that it opens, for want of a telemetry package."""
    PathManager.set_logging(False)


def without_foreign_keys(loaded: CfgNode, known: CfgNode) -> CfgNode:
    """A config that was dumped whole stays readable, though its Detectron2 has keys that ours lacks."""
    is_dump = "GLOBAL" in loaded  # nobody writes that key by hand
    if is_dump and (dropped := _drop_unknown(loaded, known)):
        logger.warning(f"Passing over settings that this version does not have: {', '.join(dropped)}")
    return loaded


def _drop_unknown(loaded: CfgNode, known: CfgNode) -> list[str]:
    dropped = []
    for key, value in list(loaded.items()):
        if isinstance(value, CfgNode) and isinstance(known.get(key), CfgNode):
            dropped += [f"{key}.{inner}" for inner in _drop_unknown(value, known[key])]
        elif key not in known and not known.is_new_allowed():
            del loaded[key]
            dropped.append(key)
    return dropped


def join_processes(url: str, local_rank: int, per_machine: int, machine_rank: int, machines: int) -> None:
    """Set up `detectron2.utils.comm`, as its launcher would if it did not demand CUDA.

    The main group is gloo's on GPUs too. Otherwise `comm` would make one of its own, which waits 30 minutes.
    """
    rank = machine_rank * per_machine + local_rank
    dist.init_process_group("gloo", url, TIMEOUT, world_size=machines * per_machine, rank=rank)
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(per_machine, timeout=TIMEOUT)


def distribute(model: nn.Module) -> nn.Module:
    """Share gradients, over NCCL between GPUs. `create_ddp_model` names a GPU even on the CPU."""
    if not dist.is_initialized():
        return model
    on_gpu = next(model.parameters()).is_cuda
    group = dist.new_group(backend="nccl", timeout=TIMEOUT) if on_gpu else None
    return DistributedDataParallel(model, broadcast_buffers=False, process_group=group)


def on_any_process(flag: bool) -> bool:
    """Agree on a flag. `comm.all_gather` would pickle it, and make two round trips."""
    if comm.get_world_size() == 1:
        return flag
    flags = torch.tensor(int(flag))
    dist.all_reduce(flags)
    return bool(flags)
