"""Result files: detections saved as VisDrone, UAVDT or YOLO text, or as COCO JSON."""

from uavjax.metrics.writers import Format, writer

__all__ = ["Format", "writer"]
