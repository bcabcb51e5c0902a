"""Both families' real heads on a tiny body, for tests that would otherwise spend their time compiling."""

from flax import linen

from uavjax import nn
from uavjax.models import YoloV5Config, YoloV10Config


class Body(linen.Module):
    @linen.compact
    def __call__(self, x, mode):
        return [nn.ConvNormAct(16, 3, 2)(nn.ConvNormAct(8, 6, 4)(x, mode), mode)]


class Through(linen.Module):
    def __call__(self, maps, mode):
        return maps


ANCHORED = YoloV5Config(backbone=Body(), neck=Through(), anchors=(((12, 12), (24, 12), (12, 24)),))
DUAL = YoloV10Config(backbone=Body(), neck=Through(), box_width=8, box_loss="wiou-v3")
