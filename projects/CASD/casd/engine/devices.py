"""Refusing a device that cannot do the work, before the work starts."""

import re

import torch
from detectron2.config import CfgNode

from casd.errors import InputError
from casd.modeling.pooling import max_pool


def check_device(device: str, processes: int = 1) -> None:
    """`processes` is the number on this machine, each of which needs a GPU of its own."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise InputError(f"MODEL.DEVICE is {device}, but must be cpu, cuda or cuda:N.")
    if device == "cpu":
        return
    index, count = torch.device(device).index, torch.cuda.device_count()
    if index is not None and processes > 1:
        raise InputError(
            f"MODEL.DEVICE {device} would put {processes} processes on one GPU. "
            "Set it to cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if (index or 0) + processes > count:
        wanted = f"{processes} GPUs were" if processes > 1 else f"MODEL.DEVICE {device} was"
        raise InputError(f"{wanted} asked for, but this machine has {count} GPUs.")


def use_device(cfg: CfgNode) -> None:
    """Make the config's device ready for its model. Triton is tried now, as it compiles on first use."""
    model = cfg.MODEL
    check_device(model.DEVICE)
    device = torch.device(model.DEVICE)
    if device.index is not None:
        torch.cuda.set_device(device)  # Triton launches on the current GPU, wherever the tensors are
    if device.type == "cuda" and (
        model.ROI_BOX_HEAD.POOLER_TYPE == "max" or "PCLMiner" in model.REFINE.MINERS
    ):
        try:
            max_pool(torch.zeros(1, 1, 1, 1, device=device), torch.zeros(1, 1, 4, device=device), 1)
        except Exception as error:  # the import, the C compiler and the driver share no base class
            raise InputError(
                f"On a GPU, max pooling and PCLMiner need Triton, which does not work here ({error}). "
                "Install the Triton that matches PyTorch, and a C compiler; or set MODEL.DEVICE cpu."
            ) from None
