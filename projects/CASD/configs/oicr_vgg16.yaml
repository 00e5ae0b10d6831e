# Tang et al., CVPR 2017.
_BASE_: base_vgg16.yaml
MODEL:
  BACKBONE:
    DILATED: true
  MIL:
    WEIGHT: 0.05  # a mean over 20 classes
  REFINE:
    MINERS: [OICRMiner, OICRMiner, OICRMiner]
    WEIGHTS: [1.0, 1.0, 1.0]
SOLVER:
  IMS_PER_BATCH: 2
  REFINE_LR_FACTOR: 10.0
  STEPS: [40000]
  MAX_ITER: 70000
