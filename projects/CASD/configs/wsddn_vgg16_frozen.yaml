# WSDDN with the features, proposals and schedule of oicr_vgg16_frozen.
_BASE_: oicr_vgg16_frozen.yaml
MODEL:
  ROI_HEADS:
    NMS_THRESH_TEST: 0.4
  MIL:
    WEIGHT: 1.0
    TEMPERATURE: 2.0
    SPATIAL_WEIGHT: 0.0001
  REFINE:
    MINERS: []
    WEIGHTS: []
SOLVER:
  BASE_LR: 0.0005
