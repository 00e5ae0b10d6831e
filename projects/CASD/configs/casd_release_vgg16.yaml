# The recipe that CASD's published code runs. It never trains on the attention losses.
_BASE_: casd_vgg16.yaml
MODEL:
  MIL:
    LOSS: hinge
    CONTRAST_RATIO: 1.8
  REFINE:
    MINERS: [PCLMiner, PCLMiner]
    POSITIVE_IOU: 0.6
    NEGATIVE_IOU: [0.1, 0.4]
    WEIGHT_BY_SEED: false
    REGRESS_TO_MEAN: true
    TEST_BRANCHES: [1]
  DISTILL:
    IW_WEIGHT: 0.0
    LW_WEIGHT: 0.0
INPUT:
  VIEWS: [[0, false], [0, true], [1, false], [1, true]]
  RANDOM_FLIP: none
