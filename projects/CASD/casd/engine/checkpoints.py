"""Checkpoints: Detectron2's names and layout, written atomically and loaded strictly.

A checkpoint holds tensors and plain values only: `format`, `model`, `config` (YAML text), `classes`,
`photos` (their content keys), `thresholds` (once training has ended), and for resuming `optimizer`,
`iteration` and `data`.
"""

import logging
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model

from casd.config import default_config
from casd.engine import transfer
from casd.engine.devices import use_device
from casd.errors import Failure, InputError, listing
from casd.files import atomic_write, write_text
from casd.format_1 import upgrade_config
from casd.modeling.detector import Detector

logger = logging.getLogger(__name__)

FORMAT = 2
FINAL = "model_final.pth"
POINTER = "last_checkpoint"

Checkpoint = dict[str, Any]


def write_tensors(path: Path, contents: dict[str, Any]) -> None:
    try:
        with atomic_write(path, durable=True) as file:
            torch.save({"format": FORMAT, **contents}, file)
    except (OSError, RuntimeError) as error:
        cause = error.__context__ or error
        raise Failure(
            f"Cannot write {path} ({cause}). Earlier checkpoints are whole: make room, then --resume."
        ) from None


def read_tensors(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no checkpoint at {path}.")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged file can raise nearly anything
        raise InputError(f"{path} is damaged, or holds more than tensors and plain values.") from None
    if not isinstance(contents, dict) or not isinstance(contents.get("format"), int):
        raise InputError(
            f"{path} is not a CASD checkpoint. Backbone weights go in MODEL.BACKBONE.PRETRAINED."
        )
    if contents["format"] > FORMAT:
        raise InputError(f"{path} is in format {contents['format']}, from a newer CASD. Upgrade to read it.")
    return contents


def save(path: Path, checkpoint: Checkpoint) -> None:
    write_tensors(path, checkpoint)
    write_text(path.parent / POINTER, path.name)


def latest(run: Path) -> Path | None:
    if (run / POINTER).is_file():
        return run / (run / POINTER).read_text().strip()
    return run / FINAL if (run / FINAL).is_file() else None


def read(run_or_file: Path) -> Checkpoint:
    path = latest(run_or_file) if run_or_file.is_dir() else run_or_file
    if path is None:
        raise InputError(f"{run_or_file} holds no trained model.")
    checkpoint = read_tensors(path)
    if not {"model", "config", "classes"} <= checkpoint.keys():
        raise InputError(f"{path} holds no model.")
    return checkpoint | {"path": path}


def config_of(checkpoint: Checkpoint) -> CfgNode:
    """The config that it was trained with, on this machine's device."""
    cfg = default_config()
    saved = CfgNode.load_cfg(checkpoint["config"])
    # Only the keys of today's config: those of Detectron2 differ from one version to the next.
    ignored = (
        ("FREEZE_AT", "PIXEL_MEAN", "PIXEL_STD") if checkpoint.get("format") == 1 else ()
    )  # when it trained
    _copy_known(saved, cfg, skip=("DEVICE", *ignored))
    upgrade_config(cfg)
    return cfg


def _copy_known(source: CfgNode, target: CfgNode, skip: tuple[str, ...]) -> None:
    for key, value in source.items():
        if isinstance(target.get(key), CfgNode):
            _copy_known(value, target[key], skip)
        elif key not in skip and (key in target or target.is_new_allowed()):
            target[key] = value


def restore_model(cfg: CfgNode, checkpoint: Checkpoint, classes: list[str]) -> Detector:
    """The model that `cfg` describes, with the checkpoint's weights. Nothing is downloaded."""
    if checkpoint["classes"] != classes:
        raise InputError(
            f"{checkpoint['path']} was trained on {listing(checkpoint['classes'], 20)}, "
            f"but the data has {listing(classes, 20)}."
        )
    model = _build(cfg, len(classes), pretrained=False)
    _refuse_misfits(checkpoint, transfer.misfits(checkpoint["model"], model.state_dict()))
    model.load_state_dict(checkpoint["model"])
    return model


def new_model(cfg: CfgNode, classes: list[str]) -> Detector:
    """A new run's model. It starts from what fits of MODEL.WEIGHTS, whose backbone must be the config's."""
    if not cfg.MODEL.WEIGHTS:
        return _build(cfg, len(classes), pretrained=True)
    start = read(Path(cfg.MODEL.WEIGHTS))
    model = _build(cfg, len(classes), pretrained=False)
    weights, fresh = start["model"], model.state_dict()
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    misfits = transfer.misfits(weights, fresh)
    _refuse_misfits(start, {k: why for k, why in misfits.items() if k.startswith("backbone.") or k in frozen})

    left_out = []
    if start["classes"] != classes:
        one_class_more = _build(cfg, len(classes) + 1, pretrained=False).state_dict()
        weights = transfer.for_other_classes(weights, fresh, one_class_more, start["classes"], classes)
        kept = transfer.shared_classes(start["classes"], classes).values()
        left_out = [f"class {name}" for index, name in enumerate(start["classes"]) if index not in kept]
    misfits = transfer.misfits(weights, fresh)
    model.load_state_dict({name: one for name, one in weights.items() if name not in misfits}, strict=False)
    left_out = sorted({name.rpartition(".")[0] or name for name in misfits}) + left_out
    if left_out:
        logger.warning(f"Starting from what fits of {start['path']}. Left out: {listing(left_out, 30)}.")
    return model


def _build(cfg: CfgNode, num_classes: int, pretrained: bool) -> Detector:
    use_device(cfg)
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = num_classes
    if not pretrained:
        cfg.MODEL.BACKBONE.PRETRAINED = ""
    return build_model(cfg)


def _refuse_misfits(checkpoint: Checkpoint, misfits: dict[str, str]) -> None:
    if misfits:
        details = listing(list(misfits.values()), 3)
        raise InputError(
            f"{checkpoint['path']} is for another backbone or head than this config's: {details}."
        )
