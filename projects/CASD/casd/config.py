"""The project's config keys, and reading a config."""

import difflib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

# These register the parts that configs name.
import casd.labelling
import casd.modeling.dense
import casd.modeling.meta_arch
import casd.proposals.generators  # noqa: F401
from casd.compat import silence_telemetry, without_foreign_keys
from casd.data.options import DEFAULTS
from casd.errors import InputError
from casd.format_1 import upgrade_config

CN = CfgNode


def add_casd_config(cfg: CfgNode) -> None:
    """Add this project's keys. configs/base.yaml changes the stock defaults that are wrong for it."""
    silence_telemetry()
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    # "bfloat16", "float32", or "auto": bfloat16 where the hardware has it.
    cfg.MODEL.PRECISION = "auto"
    # In float32 on an x86 processor, the frozen transformers multiply 8-bit integers.
    cfg.MODEL.FROZEN_INT8 = False

    # The views of a training image, as (which of the drawn sizes, flipped). Sizes are drawn from
    # INPUT.MIN_SIZE_TRAIN, or taken in order if it has no more than the views need.
    # Besides its stock values, INPUT.RANDOM_FLIP may be "features": mirror the frozen prefix's output.
    cfg.INPUT.VIEWS = ((0, False),)
    cfg.INPUT.SIZE_IS_LONG_SIDE = False
    # Colour jitter starts after this share of training.
    cfg.INPUT.PHOTOMETRIC_FROM = 1.0

    # How DATA is read, where it could be read in two ways: the options in docs/data.md.
    cfg.DATASETS.READ = CN(DEFAULTS.as_config())
    # COCO, VOC or YOLO data with drawn boxes for some photos. No other box reaches training.
    cfg.DATASETS.BOXES = ""

    # From 0 to 1: the share of a score that a box must earn by matching an object in the class maps.
    # Only a detector that is trained on ClassMapLabeller's seeds has class maps.
    cfg.TEST.CLASS_MAP_AGREEMENT = 0.0
    agreement = cfg.TEST.AGREEMENT = CN()
    # The maps are read for at most this many classes, those whose best box scores above MIN_SCORE.
    agreement.MAX_CLASSES = 6
    agreement.MIN_SCORE = 0.1
    # A box whose IoU with an object is above PULL_IOU moves PULL of the way to it.
    agreement.PULL_IOU = 0.6
    agreement.PULL = 0.7

    # The registered `TrainingMapper` that makes the meta-architecture's training records.
    cfg.DATALOADER.MAPPER = "RegionMapper"
    # From this many photos, more than the cache holds, a photo is drawn up to three times within a few steps,
    # and its frozen maps are computed once for those. 0: never.
    cfg.DATALOADER.REUSE_FROM_PHOTOS = 0

    cfg.LABELLER = CN()
    # A registered labeller, which finds the seeds. Empty: none, as in the published recipes.
    cfg.LABELLER.NAME = ""
    # Keyword arguments, for a labeller of your own.
    cfg.LABELLER.ARGS = CN(new_allowed=True)
    cfg.LABELLER.CLASS_MAPS = _class_map_keys()
    cfg.LABELLER.CANDIDATES = _candidate_keys()

    cfg.MODEL.DENSE = _dense_keys()

    cfg.PROPOSALS = CN()
    # "grouping", "selective_search" or another registered name. DATASETS.PROPOSAL_FILES_* take its place.
    cfg.PROPOSALS.GENERATOR = "grouping"
    # Proposals drawn from an image in a training step. 0: all.
    cfg.PROPOSALS.PER_STEP = 0
    # How much likelier a proposal that overlaps a seed is to be drawn.
    cfg.PROPOSALS.SEED_BIAS = 1.0
    # Shifted and stretched copies of the seeds among the drawn proposals.
    cfg.PROPOSALS.JITTERED_SEEDS = 0

    backbone = cfg.MODEL.BACKBONE
    # A timm architecture, and keyword arguments for it.
    backbone.ARCHITECTURE = "vit_small_patch14_dinov2"
    backbone.ARGS = CN(new_allowed=True)
    # A Hugging Face repository or a .safetensors file. Empty: random weights.
    backbone.PRETRAINED = ""
    # Disk for the frozen prefix's outputs, shared by all runs. What does not fit is recomputed. 0: no cache.
    backbone.CACHE_GB = 0.0
    # ViTBackbone: the width of its trainable blocks, their number, and dropout on the tokens.
    backbone.BLOCK_CHANNELS = 64
    backbone.NUM_BLOCKS = 2
    backbone.DROPOUT = 0.1
    # The head of the last block, from 0, whose attention stays within one object. It depends on the weights.
    backbone.INSTANCE_HEAD = 1
    # VGGBackbone: drop pool4 and dilate conv5, for stride 8. Or freeze every convolution.
    backbone.DILATED = False
    backbone.FREEZE_ALL = False

    box_head = cfg.MODEL.ROI_BOX_HEAD
    # POOLER_TYPE is "area" or "max". The pooled region is the box grown by this factor.
    box_head.POOLER_SCALE = 1.0
    box_head.DROPOUT = 0.5
    # Pooled features are multiplied by 1 + this * objectness, where proposals have scores.
    box_head.OBJECTNESS_GAIN = 0.0
    # Standard deviation of the predictors' first weights.
    box_head.INIT_STD = 0.01

    mil = cfg.MODEL.MIL = CN()
    # "log" (WSDDN) or "hinge" (ContextLocNet). Both are summed over classes.
    mil.LOSS = "log"
    mil.WEIGHT = 1.0
    mil.TEMPERATURE = 1.0
    mil.SPATIAL_WEIGHT = 0.0
    # Above 1: detection logits are frame minus context, with rings of this ratio.
    mil.CONTRAST_RATIO = 0.0
    # Detections are multiplied by the image score to this power.
    mil.IMAGE_SCORE_POWER = 0.0

    refine = cfg.MODEL.REFINE = CN()
    # One registered miner and one loss weight for each branch.
    refine.MINERS = ()
    refine.WEIGHTS = ()
    # Keyword arguments by miner, such as {MISTMiner: {percent: 10}}.
    refine.MINER_ARGS = CN(new_allowed=True)
    # Later branches use the first one's picks for this share of training.
    refine.SHARE_SEEDS_UNTIL = 0.0
    refine.MINE_REGRESSED_BOXES = False
    # By IoU with its pick a proposal is positive from POSITIVE_IOU, and negative in [low, high).
    # MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE of them are drawn for each view; 0 takes all.
    refine.POSITIVE_IOU = 0.5
    refine.NEGATIVE_IOU = (0.0, 0.5)
    refine.WEIGHT_BY_SEED = True
    refine.BAG_LOSS = False
    # 0: no box regression.
    refine.BOX_WEIGHT = 0.0
    # Proposals from this IoU are regressed too, not only the positives.
    refine.BOX_IOU = 1.0
    # Regress toward the mean of a pick's positives, not the pick.
    refine.REGRESS_TO_MEAN = False
    # The branches averaged at test time, from 1. Empty: all.
    refine.TEST_BRANCHES = ()

    distill = cfg.MODEL.DISTILL = CN()
    distill.IW_WEIGHT = 0.0
    distill.LW_WEIGHT = 0.0
    distill.PER_LAYER_IW = False

    inverted = cfg.MODEL.INVERTED_ATTENTION = CN()
    inverted.ENABLED = False
    # Positives and negatives tried in each view.
    inverted.TRIED = (32, 96)
    # (from this share of training, cells zeroed, among the top, for 1 in n positives, 1 in n negatives)
    inverted.PHASES = ((0.0, 16, 25, 6, 18),)
    inverted.MIN_DROP = 0.02

    # "SGD", "AdamW" or "Muon".
    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.REFINE_LR_FACTOR = 1.0
    # Images in one forward pass on a GPU; a larger batch accumulates gradients.
    cfg.SOLVER.IMS_PER_PASS = 1
    # And on a CPU, where DenseDetector has its own number. More are faster, but then the dropout masks depend
    # on the number of processes.
    cfg.SOLVER.IMS_PER_CPU_PASS = 1
    # The size of data set that the schedule was written for. `casd train` scales the schedule from it.
    cfg.SOLVER.REFERENCE_IMAGES = 5011
    # Up to this many images, a larger set keeps the number of epochs. Beyond, steps grow as the square root.
    cfg.SOLVER.FULL_EPOCHS_UP_TO = 0


def _class_map_keys() -> CfgNode:
    """docs/methods.md describes the steps that these tune."""
    keys = CN()
    # The maps are fitted on at most this many photos.
    keys.MAX_IMAGES = 5000
    # A photo with n tags weighs 1 / n to this power, as it shows less clearly which tag means what.
    keys.CLARITY_POWER = 0.0

    # The tag classifier: its steps, the photos in each, its learning rate, and the patches drawn from each.
    keys.TAG_STEPS = 400
    keys.TAG_BATCH = 32
    keys.TAG_RATE = 0.03
    keys.TAG_PATCHES = 128
    # A photo's logit is the mean over this many of them. Too few find parts of objects, and all find scenery.
    keys.TOP_PATCHES = 25

    # The patch classifier is fitted this many times, each time on the maps of the one before.
    keys.ROUNDS = 3
    # As shares of a map's peak: patches above the first teach the class, and below the second the background.
    keys.SURE_LEVEL = 0.5
    keys.BACKGROUND_LEVEL = 0.1
    # Shrinkage of the covariance, and the divisor of the logits: a discriminant is overconfident.
    keys.SHRINKAGE = 0.1
    keys.TEMPERATURE = 4.0
    # A map is averaged over similar patches. Lower: only over the most similar.
    keys.SMOOTHING_TEMPERATURE = 0.1

    # Patches above this share of a map's peak belong to objects.
    keys.OBJECT_LEVEL = 0.4
    # Objects are cut apart by attention: its temperature, and the penalty on patches in separate blobs.
    keys.AFFINITY_TEMPERATURE = 0.6
    keys.GAP_PENALTY = 1.0
    # A higher cost cuts more. Fewer patches than MIN_PATCHES_TO_CUT stay whole.
    keys.MAX_CUT_COST = 1.8
    keys.MIN_PATCHES_TO_CUT = 8
    # An object below this share of its class's largest is dropped, and so is a crumb beside its object.
    keys.SMALLEST_SHARE = 0.2
    # Boxes are read from a map that is enlarged this many times.
    keys.UPSAMPLING = 4
    return keys


def _candidate_keys() -> CfgNode:
    """CandidateLabeller's, which also reads CLASS_MAPS. docs/labeller.md describes the steps."""
    keys = CN()
    # OWL-ViT: a Hugging Face repository, or a folder with its files.
    keys.MODEL = "google/owlvit-base-patch32"
    # It learns from this many photos a class, within these limits in all. Each takes 2 to 3 MB of memory.
    keys.IMAGES_PER_CLASS = 8
    keys.MIN_IMAGES = 600
    keys.MAX_IMAGES = 1600
    # As CLASS_MAPS.CLARITY_POWER, for the choice of words and for the judge.
    keys.CLARITY_POWER = 1.5
    # A class is searched for by its name and by this many words that fit it, which together weigh this much.
    keys.NUM_WORDS = 5
    keys.WORDS_WEIGHT = 0.7
    # The weights of a box's match with those words, and with the class map, before anything is learnt.
    keys.QUERY_WEIGHT = 0.6
    keys.MAP_WEIGHT = 0.6
    # The judge of boxes: its features, how often it is fitted, its steps and its weight decay.
    keys.FEATURES = 384
    keys.ROUNDS = 3
    keys.STEPS = 60
    keys.DECAY = 20.0
    # What a photo with only tags teaches it, against a photo with drawn boxes.
    keys.TAGGED_WEIGHT = 0.3
    # Weight decay of the regression that moves edges to where the user draws them.
    keys.EDGE_DECAY = 400.0
    # On a scale from 0, an ordinary box, to 1, a photo's best: seeds, then doubtful regions, then background.
    keys.SEED_LEVEL = 0.75
    keys.DOUBT_LEVEL = 0.6
    keys.NMS_IOU = 0.35
    return keys


def _dense_keys() -> CfgNode:
    """DenseDetector's. It also reads MODEL.BACKBONE's transformer and DROPOUT, and ROI_BOX_HEAD.FC_DIM."""
    dense = CN()
    # Blocks of the transformer whose tokens are read, evenly spaced.
    dense.NUM_LAYERS = 4
    # Widths of the map with a cell for each patch, and of the map with four.
    dense.CHANNELS = 128
    dense.FINE_CHANNELS = 64
    # A photo is resized so that the smallest tenth of the seeds are SMALL_SEED_SIDE patches across, within
    # these numbers of patches. False: it is resized by INPUT.MIN_SIZE_TEST and MAX_SIZE_TEST.
    dense.VIEW_FROM_SEEDS = True
    dense.SMALL_SEED_SIDE = 2.0
    dense.MIN_PATCHES = 400
    dense.MAX_PATCHES = 1300
    # The most rows and columns of patches in a training crop.
    dense.CROP_PATCHES = (20, 24)
    # Boxes that the second stage sees in a crop, and in a photo at test time.
    dense.TRAINING_PROPOSALS = 32
    dense.TEST_PROPOSALS = 150
    # How much a place with no seed counts against the photo's own tags: the labeller may have missed it.
    dense.UNSEEDED_WEIGHT = 0.5
    # The most that the focal loss may stress a disagreement with a labeller, from 0 to 1.
    dense.MAX_FOCUS = 0.1
    # Photos with drawn boxes are repeated until they are this share of training.
    dense.DRAWN_SHARE = 0.25
    # Beside enough drawn boxes, the weight of the other seeds in the box losses.
    dense.UNDRAWN_BOX_WEIGHT = 0.5
    return dense


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_casd_config(cfg)
    return cfg


def shipped_configs() -> dict[str, Path]:
    paths = (Path(str(entry)) for entry in files("casd.configs").iterdir())
    return {path.stem: path for path in sorted(paths) if path.suffix == ".yaml" and "base" not in path.stem}


def read_config(name_or_file: str, overrides: Sequence[str] = ()) -> CfgNode:
    """A config file, or a shipped config by name, with `KEY VALUE` overrides."""
    shipped = shipped_configs()
    path = shipped.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        raise InputError(f"No config {name_or_file!r}. Give a YAML file or one of: {', '.join(shipped)}.")
    cfg = default_config()
    try:
        written = CN(CN.load_yaml_with_base(str(path), allow_unsafe=False))
        cfg.merge_from_other_cfg(without_foreign_keys(written, cfg))
    except KeyError as error:
        raise InputError(f"{path}: {_unknown_key(cfg, error.args[0].split()[-1])}") from None
    except (ValueError, AssertionError, AttributeError, OSError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not a usable config: {error}") from None
    override(cfg, overrides)
    return cfg


def override(cfg: CfgNode, overrides: Sequence[str]) -> None:
    if len(overrides) % 2:
        raise InputError(f"Settings come in KEY VALUE pairs, but got: {' '.join(overrides)}")
    known = dict(flatten(cfg))
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        if key not in known:
            if _add_if_open(cfg, key, value):
                continue
            raise InputError(_unknown_key(cfg, key))
        try:
            cfg.merge_from_list([key, _like(known[key], value)])
        except ValueError, AssertionError:
            raise InputError(f"{key} cannot be {value}: give a value like {known[key]!r}.") from None
    upgrade_config(cfg)


def _add_if_open(cfg: CfgNode, key: str, text: str) -> bool:
    """Add a key below a node that takes any, such as LABELLER.ARGS. False if there is no such node."""
    node, names = cfg, key.split(".")
    while len(names) > 1 and isinstance(node.get(names[0]), CfgNode) and not node.is_new_allowed():
        node = node[names.pop(0)]
    if not node.is_new_allowed():
        return False
    for name in names[:-1]:
        node = node.setdefault(name, CN(new_allowed=True))
    node[names[-1]] = CN._decode_cfg_value(text)
    return True


def _like(current: object, text: str) -> object:
    """yacs would read a folder called 2024 as a number, and refuse 1 for 1.0 or one item for a tuple."""
    if isinstance(current, str):
        return repr(text)
    if isinstance(current, tuple | list) and not text.startswith(("(", "[")):
        return (int(text) if text.isdecimal() else text,)
    return float(text) if isinstance(current, float) else text


def flatten(node: dict, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _unknown_key(cfg: CfgNode, key: str) -> str:
    close = difflib.get_close_matches(key.upper(), dict(flatten(cfg)), n=1)
    return f"There is no setting {key}." + (f" Did you mean {close[0]}?" if close else "")
