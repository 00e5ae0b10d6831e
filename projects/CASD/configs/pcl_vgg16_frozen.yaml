# PCL with the features, proposals and schedule of oicr_vgg16_frozen.
_BASE_: oicr_vgg16_frozen.yaml
MODEL:
  REFINE:
    MINERS: [PCLMiner, PCLMiner, PCLMiner]
    BAG_LOSS: true
