# oicr_vgg16 on a CPU's budget: frozen convolutions, one small scale, and the largest proposals only.
_BASE_: oicr_vgg16.yaml
MODEL:
  BACKBONE:
    FREEZE_ALL: true
    CACHE_GB: 20.0
DATASETS:
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 128
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 128
INPUT:
  MIN_SIZE_TRAIN: [384]
  MAX_SIZE_TRAIN: 640
  RANDOM_FLIP: features
  MIN_SIZE_TEST: 384
  MAX_SIZE_TEST: 640
TEST:
  AUG:
    ENABLED: false
SOLVER:
  IMS_PER_CPU_PASS: 2
  BASE_LR: 0.004  # the image loss weighs 0.05, and has few steps
  REFINE_LR_FACTOR: 3.0
  WARMUP_ITERS: 50
  STEPS: [1900]
  MAX_ITER: 2250
  REFERENCE_IMAGES: 1500
