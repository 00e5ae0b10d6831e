# voc.yaml with 1.8 times the patches in its main view, for small objects.
_BASE_: voc.yaml
MODEL:
  BACKBONE:
    CACHE_GB: 40.0
INPUT:
  MIN_SIZE_TRAIN: [448, 336, 224]
  MAX_SIZE_TRAIN: 746
  VIEWS: [[0, false], [1, true], [2, false]]
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 746
TEST:
  AUG:
    ENABLED: false
    MIN_SIZES: [448]
    MAX_SIZE: 746
