"""Refusing a config that cannot work, before any long work."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

from casd.config import flatten
from casd.errors import InputError
from casd.modeling.mining import build_miner

CHOICES = {
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice",),
    "INPUT.RANDOM_FLIP": ("none", "horizontal", "features"),
    "INPUT.CROP.ENABLED": (False,),
    "MODEL.MIL.LOSS": ("log", "hinge"),
    "MODEL.PRECISION": ("auto", "bfloat16", "float32"),
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ("area", "max"),
    "PROPOSALS.GENERATOR": ("grouping", "selective_search"),
    "SOLVER.CLIP_GRADIENTS.ENABLED": (False,),
    "SOLVER.LR_SCHEDULER_NAME": ("WarmupMultiStepLR", "WarmupCosineLR"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
}
POSITIVE = (
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST",
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN",
    "INPUT.MIN_SIZE_TEST",
    "MODEL.BACKBONE.NUM_BLOCKS",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.IMS_PER_PASS",
    "SOLVER.MAX_ITER",
)


def check_config(cfg: CfgNode) -> None:
    settings: dict[str, Any] = dict(flatten(cfg))
    choices = CHOICES | {"MODEL.BACKBONE.NAME": [name for name, _ in BACKBONE_REGISTRY]}
    for key, allowed in choices.items():
        if settings[key] not in allowed:
            raise InputError(
                f"{key} is {settings[key]!r}, but must be one of: {', '.join(map(str, allowed))}."
            )
    for key in POSITIVE:
        if settings[key] < 1:
            raise InputError(f"{key} must be at least 1.")
    for split in ("TRAIN", "TEST"):
        if len(cfg.DATASETS[f"PROPOSAL_FILES_{split}"]) not in (0, len(cfg.DATASETS[split])):
            raise InputError(f"DATASETS.PROPOSAL_FILES_{split} needs one file for each of DATASETS.{split}.")

    refine = cfg.MODEL.REFINE
    if len({build_miner(name).hints for name in refine.MINERS} - {None}) > 1:
        raise InputError("MODEL.REFINE.MINERS may use class maps or context scores, but not both.")
    if len(refine.WEIGHTS) < len(refine.MINERS):
        raise InputError("MODEL.REFINE.WEIGHTS needs a weight for each of MODEL.REFINE.MINERS.")
    if not set(refine.TEST_BRANCHES) <= set(range(1, len(refine.MINERS) + 1)):
        raise InputError(f"MODEL.REFINE.TEST_BRANCHES counts from 1 to {len(refine.MINERS)}.")
    if (
        refine.MINE_REGRESSED_BOXES or refine.BOX_IOU < 1
    ) and not cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG:
        raise InputError("MODEL.REFINE.MINE_REGRESSED_BOXES and BOX_IOU need CLS_AGNOSTIC_BBOX_REG.")
