"""Box losses. Each maps (predicted, target, running mean of 1 - IoU) to one loss a pair. Wise-IoU needs the mean."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from uavjax import boxes
from uavjax.errors import UserError

Boxes = Float[Array, "*pairs 4"]
Values = Float[Array, "*pairs"]
Mean = Float[Array, ""] | float
BoxLoss = Callable[[Boxes, Boxes, Mean], Values]
EPS = 1e-7


def _hull(a: Boxes, b: Boxes) -> Float[Array, "*pairs 2"]:
    """The width and height of the smallest box around both."""
    return jnp.maximum(a[..., 2:], b[..., 2:]) - jnp.minimum(a[..., :2], b[..., :2])


def _squared(pairs: Float[Array, "*pairs 2"]) -> Values:
    return pairs[..., 0] ** 2 + pairs[..., 1] ** 2


def _centre_penalty(a: Boxes, b: Boxes, hull: Float[Array, "*pairs 2"]) -> Values:
    return _squared(boxes.centres(a) - boxes.centres(b)) / (_squared(hull) + EPS)


def complete_iou(a: Boxes, b: Boxes) -> Values:
    """IoU less penalties for the centres' distance and the aspect ratios' difference (Zheng et al., 2020)."""

    def angle(box: Boxes) -> Values:
        return jnp.arctan((box[..., 2] - box[..., 0]) / (box[..., 3] - box[..., 1] + EPS))

    overlap = boxes.iou(a, b)
    v = 4 / math.pi**2 * (angle(a) - angle(b)) ** 2
    return overlap - _centre_penalty(a, b, _hull(a, b)) - stop_gradient(v / (jnp.maximum(1 - overlap, 0) + v + EPS)) * v


def iou_loss(predicted: Boxes, target: Boxes, mean: Mean = 1.0) -> Values:
    return 1 - boxes.iou(predicted, target)


def ciou_loss(predicted: Boxes, target: Boxes, mean: Mean = 1.0) -> Values:
    return 1 - complete_iou(predicted, target)


def eiou_loss(predicted: Boxes, target: Boxes, mean: Mean = 1.0) -> Values:
    """Efficient IoU (Zhang et al., 2022): penalises width and height separately."""
    hull = _hull(predicted, target)
    sides = (boxes.sizes(predicted) - boxes.sizes(target)) ** 2 / (hull**2 + EPS)
    return iou_loss(predicted, target) + _centre_penalty(predicted, target, hull) + sides.sum(-1)


def siou_loss(predicted: Boxes, target: Boxes, mean: Mean = 1.0) -> Values:
    """SCYLLA IoU (Gevorgyan, 2022), with the shape exponent 4."""
    gap = boxes.centres(predicted) - boxes.centres(target)
    angle = 2 * jnp.abs(gap[..., 0] * gap[..., 1]) / (_squared(gap) + EPS)  # The paper's angle cost is sin(2a).
    distance = 1 - jnp.exp((angle[..., None] - 2) * (gap / (_hull(predicted, target) + EPS)) ** 2)
    ours, theirs = boxes.sizes(predicted), boxes.sizes(target)
    shape = (1 - jnp.exp(-jnp.abs(ours - theirs) / (jnp.maximum(ours, theirs) + EPS))) ** 4
    return iou_loss(predicted, target) + (distance + shape).sum(-1) / 2


@dataclass(frozen=True)
class WiseIoU:
    """Wise-IoU (Tong et al., 2023). Version 2 favours hard pairs; version 3 favours ordinary ones over outliers."""

    version: int = 3
    alpha: float = 1.7
    delta: float = 2.7

    def __post_init__(self) -> None:
        if self.version not in (1, 2, 3):
            raise UserError(f"Wise-IoU has versions 1, 2 and 3; got {self.version}")

    def __call__(self, predicted: Boxes, target: Boxes, mean: Mean = 1.0) -> Values:
        plain = iou_loss(predicted, target)
        loss = jnp.exp(_centre_penalty(predicted, target, stop_gradient(_hull(predicted, target)))) * plain
        beta = stop_gradient(jnp.maximum(plain, 0) / mean)
        if self.version == 1:
            return loss
        return loss * (jnp.sqrt(beta) if self.version == 2 else beta / (self.delta * self.alpha ** (beta - self.delta)))


BOX_LOSSES: dict[str, BoxLoss] = {
    "iou": iou_loss,
    "ciou": ciou_loss,
    "eiou": eiou_loss,
    "siou": siou_loss,
    "wiou-v1": WiseIoU(1),
    "wiou-v2": WiseIoU(2),
    "wiou-v3": WiseIoU(3),
}
