"""The optimiser, and a schedule that is a function of the step alone."""

import math

import torch
from detectron2.config import CfgNode

from casd.modeling.meta_arch import WeaklySupervisedDetector

MIN_EPOCHS = 2


def build_optimizer(solver: CfgNode, model: WeaklySupervisedDetector) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_refinement = name.startswith(("roi_heads.branches", "roi_heads.regressors"))
            is_bias = parameter.ndim == 1
            factor = (solver.REFINE_LR_FACTOR if is_refinement else 1) * (
                solver.BIAS_LR_FACTOR if is_bias else 1
            )
            groups.setdefault((factor, 0 if is_bias else solver.WEIGHT_DECAY), []).append(parameter)
    params = [
        {"params": group, "lr_factor": f, "weight_decay": decay} for (f, decay), group in groups.items()
    ]
    if solver.OPTIMIZER == "AdamW":
        return torch.optim.AdamW(params, solver.BASE_LR, betas=(solver.MOMENTUM, 0.99), fused=True)
    return torch.optim.SGD(params, solver.BASE_LR, solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True)


def learning_rate(solver: CfgNode, step: int) -> float:
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        decay = (1 + math.cos(math.pi * step / solver.MAX_ITER)) / 2
    else:
        decay = solver.GAMMA ** sum(step >= milestone for milestone in solver.STEPS)
    warmup_steps = min(solver.WARMUP_ITERS, solver.MAX_ITER // 4)
    warmed = min(1, step / warmup_steps) if warmup_steps else 1
    return solver.BASE_LR * decay * (solver.WARMUP_FACTOR * (1 - warmed) + warmed)


def fit_schedule(solver: CfgNode, num_images: int) -> None:
    """Scale the schedule by the square root of the data's size, so that small sets get more epochs."""
    steps = solver.MAX_ITER * math.sqrt(num_images / solver.REFERENCE_IMAGES)
    factor = max(steps, MIN_EPOCHS * num_images / solver.IMS_PER_BATCH) / solver.MAX_ITER
    solver.MAX_ITER = math.ceil(solver.MAX_ITER * factor)
    solver.STEPS = tuple(round(milestone * factor) for milestone in solver.STEPS)
    solver.WARMUP_ITERS = round(solver.WARMUP_ITERS * factor)
    solver.REFERENCE_IMAGES = num_images
