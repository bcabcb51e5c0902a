"""Scoring detections by each data set's official protocol. NumPy only: nothing here imports JAX."""

from uavjax.metrics import results
from uavjax.metrics.confusion import confusion_matrix
from uavjax.metrics.protocols import PROTOCOLS, Protocol
from uavjax.metrics.scores import Scores
from uavjax.metrics.scoring import score

__all__ = ["PROTOCOLS", "Protocol", "Scores", "confusion_matrix", "results", "score"]
