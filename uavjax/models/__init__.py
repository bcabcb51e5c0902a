"""The two families of networks. Their named presets are in `uavjax.configs`."""

from uavjax.models.heads import AnchorHead, DualHead
from uavjax.models.network import STRIDE, ModelConfig, Network, Variables
from uavjax.models.summary import Summary, summarise
from uavjax.models.variables import deploy, initialise, shapes
from uavjax.models.yolov5 import YoloV5Config
from uavjax.models.yolov10 import YoloV10Config

__all__ = [
    "STRIDE",
    "AnchorHead",
    "DualHead",
    "ModelConfig",
    "Network",
    "Summary",
    "Variables",
    "YoloV5Config",
    "YoloV10Config",
    "deploy",
    "initialise",
    "shapes",
    "summarise",
]
