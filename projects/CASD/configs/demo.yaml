# voc.yaml, shortened for the small generated scenes of `casd demo`.
_BASE_: voc.yaml
INPUT:
  MIN_SIZE_TRAIN: [238, 168]
  MIN_SIZE_TEST: 238
TEST:
  AUG:
    MIN_SIZES: [238]
SOLVER:
  MAX_ITER: 200
  WARMUP_ITERS: 20
  REFERENCE_IMAGES: 160
