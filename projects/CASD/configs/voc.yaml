# CASD on a frozen DINOv2-S, with its first seeds from class maps.
_BASE_: base.yaml
MODEL:
  BACKBONE:
    NAME: ViTBackbone
    ARCHITECTURE: vit_small_patch14_dinov2
    PRETRAINED: facebook/dinov2-small
    CACHE_GB: 20.0
  ROI_HEADS:
    NMS_THRESH_TEST: 0.4
  ROI_BOX_HEAD:
    POOLER_TYPE: area
    POOLER_RESOLUTION: 5
    POOLER_SCALE: 1.6667  # the outer ring of cells lies outside the box
    FC_DIM: 256
    DROPOUT: 0.3
    CLS_AGNOSTIC_BBOX_REG: true
  MIL:
    WEIGHT: 0.1
    IMAGE_SCORE_POWER: 0.5
  REFINE:
    MINERS: [SeedMiner, ConfidentMiner]
    WEIGHTS: [3.0, 3.0]
    SHARE_SEEDS_UNTIL: 0.5
    MINE_REGRESSED_BOXES: true
    BOX_WEIGHT: 1.2
    BOX_IOU: 0.3
  DISTILL:
    IW_WEIGHT: 0.005
    LW_WEIGHT: 0.005
  INVERTED_ATTENTION:
    ENABLED: true
    TRIED: [18, 18]
    PHASES: [[0.0, 8, 13, 6, 18]]
LABELLER:
  NAME: ClassMapLabeller
PROPOSALS:
  PER_STEP: 256
  SEED_BIAS: 3.0
  JITTERED_SEEDS: 24
INPUT:
  MIN_SIZE_TRAIN: [336, 224]
  MAX_SIZE_TRAIN: 560
  VIEWS: [[0, false], [0, true], [1, false]]
  RANDOM_FLIP: features
  MIN_SIZE_TEST: 336
  MAX_SIZE_TEST: 560
TEST:
  CLASS_MAP_AGREEMENT: 0.8
  AUG:
    ENABLED: true
    MIN_SIZES: [336]
    MAX_SIZE: 560
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 150
  WARMUP_FACTOR: 0.04
  MAX_ITER: 2400
  IMS_PER_BATCH: 8
  IMS_PER_PASS: 8
  CHECKPOINT_PERIOD: 500
