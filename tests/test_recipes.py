"""The published recipes' values, after inheritance, against those of their authors' releases."""

import json

import pytest
import torch

from casd.config import flatten, read_config
from tests.modeling.models import NO_DROPOUT, draw_record, tiny_model

SCALES = [480, 576, 688, 864, 1200]
VGG16 = {
    "MODEL.BACKBONE.ARCHITECTURE": "vgg16",
    "MODEL.BACKBONE.FREEZE_ALL": False,
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "max",
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
    "MODEL.ROI_BOX_HEAD.DROPOUT": 0.5,
    "MODEL.ROI_BOX_HEAD.INIT_STD": 0.01,
    "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": False,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
    "MODEL.MIL.LOSS": "log",
    "INPUT.MIN_SIZE_TRAIN": SCALES,
    "INPUT.MAX_SIZE_TRAIN": 2000,
    "TEST.AUG.ENABLED": True,
    "TEST.AUG.MIN_SIZES": SCALES,
    "TEST.AUG.FLIP": True,
    "SOLVER.OPTIMIZER": "SGD",
    "SOLVER.MOMENTUM": 0.9,
    "SOLVER.WEIGHT_DECAY": 5e-4,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
    "SOLVER.GAMMA": 0.1,
}
WSDDN = VGG16 | {
    "MODEL.BACKBONE.DILATED": False,
    "MODEL.MIL.WEIGHT": 1.0,
    "MODEL.MIL.TEMPERATURE": 2.0,
    "MODEL.MIL.SPATIAL_WEIGHT": 1e-4,
    "MODEL.ROI_BOX_HEAD.OBJECTNESS_GAIN": 10.0,
    "MODEL.REFINE.MINERS": [],
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.4,
    "INPUT.SIZE_IS_LONG_SIDE": True,
    "SOLVER.IMS_PER_BATCH": 1,
    "SOLVER.BASE_LR": 1e-5,
    "SOLVER.STEPS": [10 * 5011],
    "SOLVER.MAX_ITER": 20 * 5011,
}
OICR = VGG16 | {
    "MODEL.BACKBONE.DILATED": True,
    "MODEL.MIL.WEIGHT": 1 / 20,
    "MODEL.MIL.TEMPERATURE": 1.0,
    "MODEL.REFINE.MINERS": ["OICRMiner"] * 3,
    "MODEL.REFINE.WEIGHTS": [1.0] * 3,
    "MODEL.REFINE.POSITIVE_IOU": 0.5,
    "MODEL.REFINE.NEGATIVE_IOU": [0.0, 0.5],
    "MODEL.REFINE.WEIGHT_BY_SEED": True,
    "MODEL.REFINE.BAG_LOSS": False,
    "MODEL.REFINE.BOX_WEIGHT": 0.0,
    "MODEL.REFINE.TEST_BRANCHES": [],
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 0,
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.3,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.BASE_LR": 1e-3,
    "SOLVER.REFINE_LR_FACTOR": 10.0,
    "SOLVER.STEPS": [40_000],
    "SOLVER.MAX_ITER": 70_000,
}
PCL = OICR | {
    "MODEL.REFINE.MINERS": ["PCLMiner"] * 3,
    "MODEL.REFINE.BAG_LOSS": True,
    "SOLVER.IMS_PER_BATCH": 4,
    "SOLVER.BASE_LR": 5e-4 * 4,  # the release sums the four gradients
    "SOLVER.WEIGHT_DECAY": 5e-4 / 4,
    "SOLVER.REFINE_LR_FACTOR": 1.0,
    "SOLVER.STEPS": [25_000],
    "SOLVER.MAX_ITER": 35_000,
}
MIST = OICR | {
    "MODEL.REFINE.MINERS": ["MISTMiner"] * 3,
    "MODEL.REFINE.WEIGHTS": [3.0, 1.0, 1.0],
    "MODEL.REFINE.BOX_WEIGHT": 1.0,
    "MODEL.ROI_BOX_HEAD.INIT_STD": 0.001,
    "SOLVER.IMS_PER_BATCH": 8,
    "SOLVER.BASE_LR": 0.01,
    "SOLVER.WEIGHT_DECAY": 1e-4,
    "SOLVER.REFINE_LR_FACTOR": 1.0,
    "SOLVER.STEPS": [20_000, 26_700],
    "SOLVER.MAX_ITER": 30_000,
}
CASD = OICR | {
    "MODEL.BACKBONE.DILATED": False,
    "MODEL.REFINE.MINERS": ["OICRMiner"] * 2,
    "MODEL.REFINE.WEIGHTS": [0.1, 0.1],
    "MODEL.REFINE.BOX_WEIGHT": 0.1,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 32 + 96,
    "MODEL.ROI_HEADS.POSITIVE_FRACTION": 32 / 128,
    "MODEL.INVERTED_ATTENTION.ENABLED": True,
    "MODEL.INVERTED_ATTENTION.PHASES": [[0.0, 16, 25, 6, 18], [0.6, 20, 29, 5, 15]],
    "MODEL.INVERTED_ATTENTION.MIN_DROP": 0.02,
    "PROPOSALS.PER_STEP": 800,
    "INPUT.VIEWS": [[0, False], [0, True], [1, False]],
    "INPUT.PHOTOMETRIC_FROM": 0.4,
    "SOLVER.IMS_PER_BATCH": 1,
    "SOLVER.STEPS": [50_000],
    "SOLVER.MAX_ITER": 100_000,
}
CASD_RELEASE = CASD | {
    "MODEL.MIL.LOSS": "hinge",
    "MODEL.MIL.CONTRAST_RATIO": 1.8,
    "MODEL.REFINE.MINERS": ["PCLMiner"] * 2,
    "MODEL.REFINE.POSITIVE_IOU": 0.6,
    "MODEL.REFINE.NEGATIVE_IOU": [0.1, 0.4],
    "MODEL.REFINE.WEIGHT_BY_SEED": False,
    "MODEL.REFINE.REGRESS_TO_MEAN": True,
    "MODEL.REFINE.TEST_BRANCHES": [1],
    "MODEL.DISTILL.IW_WEIGHT": 0.0,
    "MODEL.DISTILL.LW_WEIGHT": 0.0,
    "INPUT.VIEWS": [[0, False], [0, True], [1, False], [1, True]],
}
PUBLISHED = {
    "wsddn_vgg16": WSDDN,
    "oicr_vgg16": OICR,
    "pcl_vgg16": PCL,
    "mist_vgg16": MIST,
    "mist_vgg16_coco": MIST | {"SOLVER.STEPS": [90_000, 120_000], "SOLVER.MAX_ITER": 130_000},
    "cap_srn_vgg16": OICR
    | {"MODEL.REFINE.MINERS": ["CAPMiner"] * 3, "MODEL.REFINE.NEGATIVE_IOU": [0.1, 0.5]},
    "casd_vgg16": CASD,
    "casd_r50": CASD | {"MODEL.BACKBONE.ARCHITECTURE": "resnet50"},
    "casd_release_vgg16": CASD_RELEASE,
}


def resolved(name, *sections):
    settings = json.loads(json.dumps(dict(flatten(read_config(name)))))
    return {key: value for key, value in settings.items() if key.startswith(sections or "")}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_recipe_has_its_published_values(name):
    settings = resolved(name)
    assert {key: settings[key] for key in PUBLISHED[name]} == PUBLISHED[name]


@pytest.mark.parametrize("method", ["wsddn", "oicr", "pcl", "mist", "cap_srn"])
def test_a_cut_down_recipe_has_its_methods_losses_and_the_common_budget(method):
    losses = "MODEL.MIL.", "MODEL.REFINE.", "MODEL.ROI_HEADS.", "MODEL.ROI_BOX_HEAD.INIT_STD"
    budget = "MODEL.BACKBONE.", "PROPOSALS.", "DATASETS.", "INPUT.", "TEST.", "SOLVER."
    assert resolved(f"{method}_vgg16_frozen", *losses) == resolved(f"{method}_vgg16", *losses)
    rate = {"SOLVER.BASE_LR": 0.0005 if method == "wsddn" else 0.004}  # its image loss weighs 20 times more
    assert resolved(f"{method}_vgg16_frozen", *budget) == resolved("oicr_vgg16_frozen", *budget) | rate


def test_the_hinge_loss_leaves_the_first_picks_to_wsddns_scores():
    refinement = []
    for image_loss in "hinge", "log":
        torch.manual_seed(0)
        cfg, model = tiny_model("casd_release_vgg16", MODEL__MIL__LOSS=image_loss, **NO_DROPOUT)
        model.roi_heads.classify.bias.data.fill_(-3)  # which reverses the order of the hinge's scores alone
        torch.nn.init.normal_(model.roi_heads.detect.weight)
        losses = model([draw_record(cfg, model, (0, 2), 30)])
        refinement.append([losses[name].item() for name in ("loss_refine_1", "loss_box_1")])
    assert refinement[0] == refinement[1]
