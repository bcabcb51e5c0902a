"""Prediction on images, folders, videos and orthomosaics."""

from uavjax.inference.detector import Detector, load
from uavjax.inference.program import Thresholds, sharded_step, step
from uavjax.inference.settings import Settings

__all__ = ["Detector", "Settings", "Thresholds", "load", "sharded_step", "step"]
