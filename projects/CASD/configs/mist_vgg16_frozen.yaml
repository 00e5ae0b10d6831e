# MIST with the features, proposals and schedule of oicr_vgg16_frozen.
_BASE_: oicr_vgg16_frozen.yaml
MODEL:
  ROI_BOX_HEAD:
    INIT_STD: 0.001
  REFINE:
    MINERS: [MISTMiner, MISTMiner, MISTMiner]
    WEIGHTS: [3.0, 1.0, 1.0]
    BOX_WEIGHT: 1.0
