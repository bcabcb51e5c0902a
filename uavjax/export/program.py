"""What an exported detector takes and gives, in either format."""

from dataclasses import dataclass, field

import jax.numpy as jnp
from jaxtyping import Array, Float

from uavjax.inference.program import NMS_IOU
from uavjax.models import Network, Variables
from uavjax.predictions import Predictions


@dataclass(frozen=True, eq=False)
class Program:
    network: Network
    variables: Variables = field(repr=False)
    """Deployed."""
    shape: tuple[int, int, int, int]
    """(batch, 3, height, width)."""
    confidence: float
    iou: float | None
    max_detections: int
    raw: bool
    """Give every location's box and scores, and select nothing."""

    def predict(self, images: Float[Array, "batch 3 height width"]) -> Predictions:
        found = self.network.apply(self.variables, images.transpose(0, 2, 3, 1))
        assert isinstance(found, Predictions)
        return found

    def nms_iou(self, needs_nms: bool) -> float | None:
        """None for no NMS."""
        return NMS_IOU if self.iou is None and needs_nms else self.iou


def padded(boxes: Array, scores: Array, labels: Array, is_found: Array) -> dict[str, Array]:
    return {
        "boxes": jnp.where(is_found[..., None], boxes, 0),
        "scores": jnp.where(is_found, scores, 0),
        "labels": jnp.where(is_found, labels, -1).astype(jnp.int32),
    }
