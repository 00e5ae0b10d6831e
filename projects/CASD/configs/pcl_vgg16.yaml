# Tang et al., 2018.
_BASE_: oicr_vgg16.yaml
MODEL:
  REFINE:
    MINERS: [PCLMiner, PCLMiner, PCLMiner]
    BAG_LOSS: true
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.002  # 5e-4 on the sum of four gradients; ours are averaged
  WEIGHT_DECAY: 0.000125  # so that a step decays the weights as much as it did there
  REFINE_LR_FACTOR: 1.0
  STEPS: [25000]
  MAX_ITER: 35000
