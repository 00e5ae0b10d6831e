# CAP and SRN with the features, proposals and schedule of oicr_vgg16_frozen.
_BASE_: oicr_vgg16_frozen.yaml
MODEL:
  REFINE:
    MINERS: [CAPMiner, CAPMiner, CAPMiner]
    NEGATIVE_IOU: [0.1, 0.5]  # SRN
