# Kosugi et al., ICCV 2019, without the saliency network.
_BASE_: oicr_vgg16.yaml
MODEL:
  REFINE:
    MINERS: [CAPMiner, CAPMiner, CAPMiner]
    NEGATIVE_IOU: [0.1, 0.5]  # SRN
