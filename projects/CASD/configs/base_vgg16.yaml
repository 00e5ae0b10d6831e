# What the published VGG16 recipes share. docs/methods.md lists where these configs depart from them.
_BASE_: base.yaml
MODEL:
  BACKBONE:
    NAME: VGGBackbone
    ARCHITECTURE: vgg16
    PRETRAINED: timm/vgg16.tv_in1k
PROPOSALS:
  GENERATOR: selective_search
INPUT:
  MIN_SIZE_TRAIN: [480, 576, 688, 864, 1200]
  MAX_SIZE_TRAIN: 2000
  MIN_SIZE_TEST: 688
  MAX_SIZE_TEST: 2000
TEST:
  AUG:
    ENABLED: true
    MIN_SIZES: [480, 576, 688, 864, 1200]
    MAX_SIZE: 2000
SOLVER:
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.0005
  BIAS_LR_FACTOR: 2.0
  WARMUP_ITERS: 500
  WARMUP_FACTOR: 0.333
