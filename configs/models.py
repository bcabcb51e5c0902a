"""The papers' networks and every row of their ablations."""

from dataclasses import replace

from uavjax import nn
from uavjax.models import ModelConfig, YoloV5Config, YoloV10Config

YOLOV5S = YoloV5Config()
FSTD_A = replace(YOLOV5S, llfeb=True)
FSTD_B = replace(FSTD_A, extractor=nn.FEMFDS)
FSTD_NET = replace(FSTD_B, context=nn.MSCIEM)

YOLOV10S = YoloV10Config()
_ASF = replace(YOLOV10S, tfe=True, ssff=True)
MSUD_YOLO = replace(_ASF, p2=True, conv=nn.GSConv, unit=nn.CFormerCGLU, box_loss="wiou-v3")

MODELS: dict[str, ModelConfig] = {
    "yolov5s": YOLOV5S,
    "fstd-a": FSTD_A,
    "fstd-b": FSTD_B,
    "fstd-net": FSTD_NET,
    "yolov10s": YOLOV10S,
    "v10-asf": _ASF,
    "v10-p2": replace(YOLOV10S, p2=True),
    "v10-gs": replace(YOLOV10S, conv=nn.GSConv),
    "v10-cformer": replace(YOLOV10S, unit=nn.CFormerCGLU),
    "v10-wiou": replace(YOLOV10S, box_loss="wiou-v3"),
    "v10-asf-p2": replace(_ASF, p2=True),
    "v10-asf-p2-gs": replace(_ASF, p2=True, conv=nn.GSConv),
    "v10-asf-p2-gs-cformer": replace(MSUD_YOLO, box_loss="ciou"),
    "msud-yolo": MSUD_YOLO,
    "v10-ssff": replace(YOLOV10S, ssff=True),
    "v10-tfe": replace(YOLOV10S, tfe=True),
    "v10-asf-cpam": replace(_ASF, cpam=True),
}
