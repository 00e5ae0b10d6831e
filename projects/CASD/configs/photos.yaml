# For a folder of photos: a labeller finds the seeds, and the dense detector learns from them.
_BASE_: base.yaml
LABELLER:
  NAME: CandidateLabeller
  CLASS_MAPS:
    CLARITY_POWER: 2.0
MODEL:
  META_ARCHITECTURE: DenseDetector
  FROZEN_INT8: true
  BACKBONE:
    NAME: ViTBackbone
    ARCHITECTURE: vit_small_patch14_dinov2
    PRETRAINED: facebook/dinov2-small
    CACHE_GB: 20.0
    DROPOUT: 0.3
  ROI_HEADS:
    NMS_THRESH_TEST: 0.5
  ROI_BOX_HEAD:
    POOLER_TYPE: area
    FC_DIM: 256
DATALOADER:
  MAPPER: DenseMapper
  SAMPLER_TRAIN: RepeatFactorTrainingSampler
  REPEAT_THRESHOLD: 0.25
  REUSE_FROM_PHOTOS: 4000
INPUT:
  RANDOM_FLIP: features
  # The labeller's view. The detector's follows from the seeds.
  MIN_SIZE_TEST: 392
  MAX_SIZE_TEST: 644
SOLVER:
  OPTIMIZER: Muon
  BASE_LR: 0.006
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 20
  WARMUP_FACTOR: 0.05
  MAX_ITER: 500
  REFERENCE_IMAGES: 350
  FULL_EPOCHS_UP_TO: 3000
  IMS_PER_BATCH: 8
  IMS_PER_PASS: 8
  CHECKPOINT_PERIOD: 500
