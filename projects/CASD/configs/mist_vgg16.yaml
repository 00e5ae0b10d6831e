# Ren et al., CVPR 2020, without Concrete DropBlock.
_BASE_: oicr_vgg16.yaml
MODEL:
  ROI_BOX_HEAD:
    INIT_STD: 0.001
  MIL:
    WEIGHT: 0.05  # a mean over 20 classes, to suit the learning rate
  REFINE:
    MINERS: [MISTMiner, MISTMiner, MISTMiner]
    WEIGHTS: [3.0, 1.0, 1.0]
    BOX_WEIGHT: 1.0
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.01
  REFINE_LR_FACTOR: 1.0
  STEPS: [20000, 26700]
  MAX_ITER: 30000
