"""Refusing a config that cannot work, before any long work."""

from operator import attrgetter

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

from casd.errors import InputError
from casd.labelling import check_labeller
from casd.modeling.generator import generator_class
from casd.modeling.mining import build_miners

CHOICES = {
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler", "RepeatFactorTrainingSampler"),
    "INPUT.FORMAT": ("BGR", "RGB"),
    "INPUT.RANDOM_FLIP": ("none", "horizontal", "features"),
    "INPUT.CROP.ENABLED": (False,),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice",),
    "MODEL.MIL.LOSS": ("log", "hinge"),
    "MODEL.PRECISION": ("auto", "bfloat16", "float32"),
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ("area", "max"),
    "SOLVER.LR_SCHEDULER_NAME": ("WarmupMultiStepLR", "WarmupCosineLR"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW", "Muon"),
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
}
MINIMA = {
    "DATALOADER.NUM_WORKERS": 0,
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST": 1,
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN": 1,
    "INPUT.MIN_SIZE_TEST": 1,
    "LABELLER.CANDIDATES.EDGE_DECAY": 1,
    "LABELLER.CANDIDATES.FEATURES": 1,
    "LABELLER.CANDIDATES.MAX_IMAGES": 1,
    "LABELLER.CANDIDATES.NUM_WORDS": 1,
    "MODEL.BACKBONE.NUM_BLOCKS": 1,
    "MODEL.DENSE.CHANNELS": 4,
    "MODEL.DENSE.FINE_CHANNELS": 1,
    "MODEL.DENSE.MAX_PATCHES": 1,
    "MODEL.DENSE.MIN_PATCHES": 1,
    "MODEL.DENSE.NUM_LAYERS": 1,
    "MODEL.DENSE.TEST_PROPOSALS": 1,
    "MODEL.DENSE.TRAINING_PROPOSALS": 1,
    "SOLVER.BASE_LR": 0,
    "SOLVER.IMS_PER_BATCH": 1,
    "SOLVER.IMS_PER_PASS": 1,
    "SOLVER.IMS_PER_CPU_PASS": 1,
    "SOLVER.MAX_ITER": 1,
    "SOLVER.MOMENTUM": 0,
    "SOLVER.REFERENCE_IMAGES": 1,
    "SOLVER.REFERENCE_WORLD_SIZE": 0,
    "SOLVER.WARMUP_ITERS": 0,
    "SOLVER.WEIGHT_DECAY": 0,
    "TEST.EVAL_PERIOD": 0,
}


def check_config(cfg: CfgNode) -> None:
    choices = CHOICES | {"MODEL.BACKBONE.NAME": [name for name, _ in BACKBONE_REGISTRY]}
    for key, allowed in choices.items():
        if (value := attrgetter(key)(cfg)) not in allowed:
            raise InputError(f"{key} is {value!r}, but must be one of: {', '.join(map(str, allowed))}.")
    for key, minimum in MINIMA.items():
        if attrgetter(key)(cfg) < minimum:
            raise InputError(f"{key} must be at least {minimum}.")
    _check_proposal_files(cfg)
    _check_solver(cfg)
    _check_refinement(cfg)
    _check_dense(cfg)
    check_labeller(cfg)
    generator_class(cfg)


def _check_proposal_files(cfg: CfgNode) -> None:
    if cfg.MODEL.LOAD_PROPOSALS and not (
        cfg.DATASETS.PROPOSAL_FILES_TRAIN or cfg.DATASETS.PROPOSAL_FILES_TEST
    ):
        raise InputError("MODEL.LOAD_PROPOSALS needs DATASETS.PROPOSAL_FILES_TRAIN or PROPOSAL_FILES_TEST.")
    for split in ("TRAIN", "TEST"):
        if len(cfg.DATASETS[f"PROPOSAL_FILES_{split}"]) not in (0, len(cfg.DATASETS[split])):
            raise InputError(f"DATASETS.PROPOSAL_FILES_{split} needs one file for each of DATASETS.{split}.")


def _check_solver(cfg: CfgNode) -> None:
    solver = cfg.SOLVER
    if solver.AMP.ENABLED and cfg.MODEL.PRECISION == "float32":
        raise InputError("SOLVER.AMP.ENABLED asks for bfloat16, and MODEL.PRECISION for float32. Choose one.")
    if solver.IMS_PER_BATCH % (solver.REFERENCE_WORLD_SIZE or 1):
        raise InputError("SOLVER.IMS_PER_BATCH must be a multiple of SOLVER.REFERENCE_WORLD_SIZE.")
    if solver.OPTIMIZER == "SGD" and solver.NESTEROV and not solver.MOMENTUM:
        raise InputError("SOLVER.NESTEROV needs a SOLVER.MOMENTUM above 0.")
    bias_decay = solver.WEIGHT_DECAY_BIAS or 0  # its default, None, lets any type through
    if not isinstance(bias_decay, int | float) or bias_decay < 0:
        raise InputError("SOLVER.WEIGHT_DECAY_BIAS must be a number from 0.")


def _check_dense(cfg: CfgNode) -> None:
    dense, is_dense = cfg.MODEL.DENSE, cfg.MODEL.META_ARCHITECTURE == "DenseDetector"
    wrong_mapper = "RegionMapper" if is_dense else "DenseMapper"
    if wrong_mapper == cfg.DATALOADER.MAPPER:
        raise InputError(
            "MODEL.META_ARCHITECTURE DenseDetector and DATALOADER.MAPPER DenseMapper go together."
        )
    if not is_dense:
        return
    if not cfg.LABELLER.NAME or cfg.MODEL.BACKBONE.NAME != "ViTBackbone":
        raise InputError("DenseDetector needs a LABELLER.NAME, and MODEL.BACKBONE.NAME ViTBackbone.")
    if cfg.INPUT.RANDOM_FLIP == "horizontal":
        raise InputError(
            "DenseDetector trains on stored features: set INPUT.RANDOM_FLIP to features or none."
        )
    if cfg.TEST.AUG.ENABLED or cfg.TEST.CLASS_MAP_AGREEMENT:
        raise InputError("DenseDetector sees a photo once, with no TEST.AUG or TEST.CLASS_MAP_AGREEMENT.")
    if dense.CHANNELS % 4:
        raise InputError("MODEL.DENSE.CHANNELS must be a multiple of 4.")
    if len(dense.CROP_PATCHES) != 2 or min(dense.CROP_PATCHES) < 2:
        raise InputError("MODEL.DENSE.CROP_PATCHES needs rows and columns, each at least 2.")
    for key in "DRAWN_SHARE", "MAX_FOCUS", "UNDRAWN_BOX_WEIGHT", "UNSEEDED_WEIGHT":
        if not 0 <= dense[key] <= 1:
            raise InputError(f"MODEL.DENSE.{key} must be from 0 to 1.")
    if not 0 <= cfg.MODEL.BACKBONE.DROPOUT < 1:
        raise InputError("MODEL.BACKBONE.DROPOUT must be from 0, and below 1.")
    if dense.MIN_PATCHES > dense.MAX_PATCHES:
        raise InputError("MODEL.DENSE.MIN_PATCHES cannot be above MODEL.DENSE.MAX_PATCHES.")


def _check_refinement(cfg: CfgNode) -> None:
    refine = cfg.MODEL.REFINE
    build_miners(cfg)
    delta_weights = tuple(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS)
    if len(delta_weights) != 4 or delta_weights[::2] != delta_weights[1::2]:
        raise InputError(
            "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS must weigh x and y alike, as in (10, 10, 5, 5)."
        )
    if len(refine.WEIGHTS) < len(refine.MINERS):
        raise InputError("MODEL.REFINE.WEIGHTS needs a weight for each of MODEL.REFINE.MINERS.")
    if not set(refine.TEST_BRANCHES) <= set(range(1, len(refine.MINERS) + 1)):
        raise InputError(f"MODEL.REFINE.TEST_BRANCHES counts from 1 to {len(refine.MINERS)}.")
    if (
        refine.MINE_REGRESSED_BOXES or refine.BOX_IOU < 1
    ) and not cfg.MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG:
        raise InputError("MODEL.REFINE.MINE_REGRESSED_BOXES and BOX_IOU need CLS_AGNOSTIC_BBOX_REG.")
