# voc.yaml on COCO. Its features outgrow the default cache: raise MODEL.BACKBONE.CACHE_GB if the disk allows.
_BASE_: voc.yaml
DATASETS:
  TRAIN: ("coco_2017_train",)
  TEST: ("coco_2017_val",)
SOLVER:
  MAX_ITER: 45000
  WARMUP_ITERS: 2000
  CHECKPOINT_PERIOD: 10000
  REFERENCE_IMAGES: 118287
