# Huang et al., NeurIPS 2020, as the paper describes it, on the schedule of the published code.
_BASE_: base_vgg16.yaml
MODEL:
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
  MIL:
    WEIGHT: 0.05  # a mean over 20 classes
  REFINE:
    MINERS: [OICRMiner, OICRMiner]
    WEIGHTS: [0.1, 0.1]
    BOX_WEIGHT: 0.1
  DISTILL:  # each gives the blocks about a tenth of the gradient of the other losses
    IW_WEIGHT: 0.01
    LW_WEIGHT: 0.01
  INVERTED_ATTENTION:
    ENABLED: true
    PHASES: [[0.0, 16, 25, 6, 18], [0.6, 20, 29, 5, 15]]
PROPOSALS:
  PER_STEP: 800
INPUT:
  VIEWS: [[0, false], [0, true], [1, false]]
  PHOTOMETRIC_FROM: 0.4
SOLVER:
  IMS_PER_BATCH: 1
  REFINE_LR_FACTOR: 10.0
  STEPS: [50000]
  MAX_ITER: 100000
