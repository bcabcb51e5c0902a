"""Named models and training recipes."""

from uavjax.configs.models import FSTD_A, FSTD_B, FSTD_NET, MODELS, MSUD_YOLO, YOLOV5S, YOLOV10S

__all__ = ["FSTD_A", "FSTD_B", "FSTD_NET", "MODELS", "MSUD_YOLO", "YOLOV5S", "YOLOV10S"]
