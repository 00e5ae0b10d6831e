"""The shipped configs, shrunk until they train in a moment on random weights."""

from operator import attrgetter

from casd.config import read_config

COMMON = {
    "MODEL.BACKBONE.PRETRAINED": "",
    "MODEL.PRECISION": "float32",
    "MODEL.FROZEN_INT8": False,
    "INPUT.MIN_SIZE_TEST": 84,
    "DATASETS.TEST": (),
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN": 40,
    "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST": 40,
    "SOLVER.MAX_ITER": 4,
    "SOLVER.IMS_PER_BATCH": 4,
    "VIS_PERIOD": 0,
}
BY_DETECTOR = {
    "WeaklySupervisedDetector": {
        "INPUT.MIN_SIZE_TRAIN": (84, 56),
        "TEST.AUG.MIN_SIZES": (84, 56),
        "PROPOSALS.PER_STEP": 24,
        "MODEL.BACKBONE.BLOCK_CHANNELS": 8,
    },
    "DenseDetector": {
        "LABELLER.NAME": "ClassMapLabeller",  # which needs no other model
        "MODEL.DENSE.CHANNELS": 16,
        "MODEL.DENSE.FINE_CHANNELS": 8,
        "MODEL.DENSE.MIN_PATCHES": 36,
        "MODEL.DENSE.MAX_PATCHES": 100,
        "MODEL.DENSE.CROP_PATCHES": (6, 7),
        "MODEL.DENSE.TRAINING_PROPOSALS": 12,
        "MODEL.DENSE.TEST_PROPOSALS": 20,
    },
}
TIMM_ARGS = {
    "ViTBackbone": {"embed_dim": 24, "depth": 2, "num_heads": 2, "img_size": 56},
    "VGGBackbone": {"mlp_ratio": 0.004},
    "ResNetBackbone": {"layers": (1, 1, 1, 1), "channels": (8, 8, 8, 8)},
}


def tiny_config(name="voc", **settings):
    """Settings are config keys with `__` for each dot."""
    cfg = read_config(name)
    cfg.MODEL.BACKBONE.ARGS.update(TIMM_ARGS[cfg.MODEL.BACKBONE.NAME])
    cfg.MODEL.ROI_BOX_HEAD.FC_DIM = 16
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    for key, value in (COMMON | BY_DETECTOR[cfg.MODEL.META_ARCHITECTURE] | settings).items():
        *sections, last = key.split(".")
        if sections[-1:] == ["ARGS"]:
            attrgetter(".".join(sections))(cfg)[last] = value
        else:
            cfg.merge_from_list([key, value])
    return cfg
