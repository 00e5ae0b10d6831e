"""The optimiser, and a schedule that is a function of the step alone."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import (
    ConstantParamScheduler,
    CosineParamScheduler,
    MultiStepParamScheduler,
    ParamScheduler,
)
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from casd.engine.muon import Muon
from casd.errors import InputError

logger = logging.getLogger(__name__)

MIN_EPOCHS = 2
NORMS = (nn.LayerNorm, nn.GroupNorm, nn.BatchNorm2d, nn.SyncBatchNorm)


def build_optimizer(solver: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    groups = _parameter_groups(solver, model)
    if solver.OPTIMIZER == "Muon":
        return Muon(groups, model, solver.BASE_LR, solver.MOMENTUM)
    if solver.OPTIMIZER == "AdamW":
        return torch.optim.AdamW(groups, solver.BASE_LR, betas=(solver.MOMENTUM, 0.99), fused=True)
    return torch.optim.SGD(groups, solver.BASE_LR, solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True)


def _parameter_groups(solver: CfgNode, model: nn.Module) -> list[dict[str, Any]]:
    """The trainable parameters, named, and grouped by their rate's factor and their decay."""
    factors = _rate_factors(solver, model)
    norms = {p for module in model.modules() if isinstance(module, NORMS) for p in module.parameters()}
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        factor, decay = factors.get(parameter, 1), solver.WEIGHT_DECAY
        if parameter.ndim == 1:
            factor *= solver.BIAS_LR_FACTOR
            decay = solver.WEIGHT_DECAY_NORM if parameter in norms else solver.WEIGHT_DECAY_BIAS
        groups[factor, decay or 0].append((name, parameter))
    return [
        {"params": named, "lr_factor": factor, "weight_decay": decay}
        for (factor, decay), named in groups.items()
    ]


def _rate_factors(solver: CfgNode, model: nn.Module) -> dict[nn.Parameter, float]:
    """A module gives parts of itself their own rates with `rate_factors(solver) -> {part: factor}`."""
    parts: dict[nn.Module, float] = {}
    for module in model.modules():
        if declare := getattr(module, "rate_factors", None):
            parts |= declare(solver)
    return {parameter: factor for part, factor in parts.items() for parameter in part.parameters()}


def restore_optimizer(
    optimizer: torch.optim.Optimizer, model: nn.Module, saved: dict[str, Any], saved_solver: CfgNode
) -> None:
    """Take each parameter's running averages from `saved`. Rates, decay and momentum stay the config's."""
    saved_names = _names(saved["param_groups"]) or _format_1_names(saved_solver, model)
    names = _names(optimizer.param_groups)
    if type(optimizer).__name__ != saved_solver.OPTIMIZER or set(names) != set(saved_names):
        logger.warning("The optimiser, or what it trains, has changed: its running averages start afresh.")
        return
    position = {name: index for index, name in enumerate(names)}
    state = {position[saved_names[index]]: averages for index, averages in saved["state"].items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _names(groups: list[dict[str, Any]]) -> list[str]:
    return [name for group in groups for name in group.get("param_names", ())]


def _format_1_names(solver: CfgNode, model: nn.Module) -> list[str]:
    """Format 1 knows a parameter by its position in the groups, and never decayed a bias."""
    solver = solver.clone()
    solver.WEIGHT_DECAY_BIAS = solver.WEIGHT_DECAY_NORM = 0.0
    return [name for group in _parameter_groups(solver, model) for name, _ in group["params"]]


def build_clipper(clip: CfgNode, model: nn.Module) -> Callable[[], None]:
    """As in Detectron2, "value" and "norm" clip each parameter's gradient alone; "full_model" takes all."""
    if not clip.ENABLED:
        return lambda: None
    kind, parameters = clip.CLIP_TYPE, list(model.parameters())
    if kind not in ("value", "norm", "full_model") or clip.CLIP_VALUE <= 0:
        raise InputError(
            "SOLVER.CLIP_GRADIENTS needs a CLIP_TYPE of value, norm or full_model, and a CLIP_VALUE above 0."
        )
    if kind == "value":
        return partial(clip_grad_value_, parameters, clip.CLIP_VALUE)
    limit, order = clip.CLIP_VALUE, clip.NORM_TYPE
    groups = [parameters] if kind == "full_model" else [[p] for p in parameters if p.requires_grad]

    def clip_norms() -> None:
        for group in groups:
            clip_grad_norm_(group, limit, order)

    return clip_norms


def build_schedule(solver: CfgNode) -> Callable[[int], float]:
    """The learning rate at each step: the decay times the warm-up, of a quarter of the run at most."""
    base_rate, steps = solver.BASE_LR, solver.MAX_ITER
    warmup_share = min(solver.WARMUP_ITERS, steps // 4) / steps
    warmup = WarmupParamScheduler(
        ConstantParamScheduler(1), solver.WARMUP_FACTOR, warmup_share, solver.WARMUP_METHOD
    )
    decay = _decay(solver)
    return lambda step: base_rate * decay(step / steps) * warmup(step / steps)


def _decay(solver: CfgNode) -> ParamScheduler:
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        return CosineParamScheduler(1, 0)
    # fvcore wants distinct milestones within the run, which a shortened schedule may not have.
    gamma, falls = solver.GAMMA, solver.STEPS
    milestones = sorted({fall for fall in falls if 0 < fall < solver.MAX_ITER})
    values = [gamma ** sum(fall <= start for fall in falls) for start in (0, *milestones)]
    return MultiStepParamScheduler(values, solver.MAX_ITER, milestones)


def fit_schedule(solver: CfgNode, num_images: int) -> None:
    """Steps grow as the square root of the data's size, and in proportion up to FULL_EPOCHS_UP_TO."""
    reference = solver.REFERENCE_IMAGES
    with_full_epochs = max(reference, min(num_images, solver.FULL_EPOCHS_UP_TO))
    steps = solver.MAX_ITER * math.sqrt(num_images * with_full_epochs) / reference
    factor = max(steps, MIN_EPOCHS * num_images / solver.IMS_PER_BATCH) / solver.MAX_ITER
    solver.MAX_ITER = math.ceil(solver.MAX_ITER * factor)
    if solver.LR_SCHEDULER_NAME == "WarmupMultiStepLR":
        solver.STEPS = tuple(round(milestone * factor) for milestone in solver.STEPS)
    solver.WARMUP_ITERS = round(solver.WARMUP_ITERS * factor)
    solver.REFERENCE_IMAGES = num_images
