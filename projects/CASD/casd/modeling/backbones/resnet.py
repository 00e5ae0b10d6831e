"""A ResNet with its last stage as the box head."""

from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor, nn

from casd.modeling.backbones.base import SplitBackbone, create_timm_model, freeze_stages


class StageHead(nn.Sequential):
    def forward(self, pooled: Tensor) -> Tensor:
        return super().forward(pooled.permute(0, 3, 1, 2)).mean((2, 3))


@BACKBONE_REGISTRY.register()
class ResNetBackbone(SplitBackbone):
    """The stem, the first stage and every batch norm are frozen; the next two stages are the blocks."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        net = FrozenBatchNorm2d.convert_frozen_batchnorm(create_timm_model(cfg))
        freeze_stages(cfg, [net.layer2, net.layer3, net.layer4])
        super().__init__(
            prefix=nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool, net.layer1),
            prefix_shape=(net.feature_info[1]["num_chs"], 4),
            blocks=[net.layer2, net.layer3],
            strides=[8, 16],
            box_head=StageHead(net.layer4),
            box_features=net.num_features,
        )
