# voc.yaml on VOC 2012. Its test boxes are not public, so this scores on val.
_BASE_: voc.yaml
DATASETS:
  TRAIN: ("voc_2012_train",)
  TEST: ("voc_2012_val",)
SOLVER:
  REFERENCE_IMAGES: 5717
