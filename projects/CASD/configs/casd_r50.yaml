# casd_vgg16 on a ResNet-50.
_BASE_: casd_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: ResNetBackbone
    ARCHITECTURE: resnet50
    PRETRAINED: timm/resnet50.tv_in1k
