"""VGG16 with its pretrained fc6 and fc7 as the box head."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import nn

from casd.errors import InputError
from casd.modeling.backbones.base import SplitBackbone, create_timm_model, dense_head, freeze_stages


@BACKBONE_REGISTRY.register()
class VGGBackbone(SplitBackbone):
    """conv1 and conv2 are frozen; conv3, conv4 and conv5 are the blocks."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        spec, head = cfg.MODEL.BACKBONE, cfg.MODEL.ROI_BOX_HEAD
        if head.POOLER_RESOLUTION != 7:
            raise InputError("VGG's fc6 needs MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION 7.")
        vgg = create_timm_model(cfg)
        layers = vgg.features
        _, pool2, pool3, pool4, pool5 = (
            i for i, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)
        )
        if spec.DILATED:
            layers[pool4] = nn.Identity()
            for conv in layers[pool4 + 1 : pool5 : 2]:
                conv.dilation = conv.padding = (2, 2)
        stride = 8 if spec.DILATED else 16
        blocks = [layers[pool2 + 1 : pool3], layers[pool3:pool4], layers[pool4:pool5]]
        freeze_stages(cfg, blocks)
        frozen = spec.FREEZE_ALL
        super().__init__(
            prefix=layers[:pool5] if frozen else layers[: pool2 + 1],
            prefix_shape=(512, stride) if frozen else (128, 4),
            blocks=[nn.Identity()] if frozen else blocks,
            strides=[stride] if frozen else [4, 8, stride],
            box_head=dense_head(
                [_as_linear(vgg.pre_logits.fc1), _as_linear(vgg.pre_logits.fc2)], head.DROPOUT
            ),
            box_features=vgg.pre_logits.fc2.out_channels,
        )


def _as_linear(conv: nn.Conv2d) -> nn.Linear:
    """timm keeps fc6 and fc7 as convolutions. Pooled features have their channels last."""
    weight = conv.weight.detach().permute(0, 2, 3, 1).flatten(1)
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.load_state_dict({"weight": weight, "bias": conv.bias}, assign=True)
    return linear
