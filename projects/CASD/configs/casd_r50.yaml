# casd_vgg16 on a ResNet-50.
_BASE_: casd_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: ResNetBackbone
    ARCHITECTURE: resnet50
    PRETRAINED: timm/resnet50.tv_in1k
  DISTILL:  # its activations are smaller than VGG's, and so are these gradients
    IW_WEIGHT: 0.04
    LW_WEIGHT: 0.08
