"""The training losses of both families."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float

from uavjax import sharding
from uavjax.errors import UserError
from uavjax.losses.aligned import Assignment, TaskAligned
from uavjax.losses.anchored import AnchorMatcher
from uavjax.losses.iou import BOX_LOSSES, BoxLoss, complete_iou, iou_loss
from uavjax.predictions import Level, Predictions
from uavjax.types import Batch

Scalar = Float[Array, ""]
Assigner = Callable[[Predictions, Batch], Any]
"""Returns an `Assignment` for an anchor-free head, and a list of `Matches`, one a level, for an anchor head."""

OBJECTNESS_WEIGHTS = {3: (4.0, 1.0, 0.4)}
"""By the number of levels. Otherwise the weight starts at 4 and falls fourfold from level to level."""
_UNIT_BOX = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class LossConfig:
    """The defaults are YOLOv5's and YOLOv10's."""

    box: str | BoxLoss | None = None
    """A name from `BOX_LOSSES`, or a function. In training, None is the model's own; elsewhere CIoU."""
    min_side: float = 0
    """Above 0, no box goes without candidates: see `TaskAligned.min_side` and `AnchorMatcher.always`."""
    one_to_one_k: int = 1
    """The cells that a box claims in the one-to-one head before keeping the best."""
    first_weights: tuple[float, float] = (1.0, 1.0)
    """Of the one-to-many and one-to-one losses, in the first epoch."""
    last_weights: tuple[float, float] = (1.0, 1.0)
    ignore_regions: bool = True
    """Locations in ignored regions are not background."""
    assigner: Assigner | None = None
    """Replaces the assigner, in a dual head that of the one-to-many copy."""
    one_to_one_assigner: Assigner | None = None

    def __post_init__(self) -> None:
        if isinstance(self.box, str) and self.box not in BOX_LOSSES:
            raise UserError(f"unknown box loss '{self.box}'; choose from {', '.join(BOX_LOSSES)}")
        if self.one_to_one_k < 1:
            raise UserError(f"one_to_one_k must be at least 1; got {self.one_to_one_k}")

    @property
    def box_loss(self) -> BoxLoss:
        return self.box if callable(self.box) else BOX_LOSSES[self.box or "ciou"]


class Loss(NamedTuple):
    """Under a mapped axis, all but `iou_means` are this device's share: their sums are the whole batch's."""

    total: Scalar
    """The sum of the terms, times the batch size."""
    terms: dict[str, Scalar]
    unassigned: Scalar
    """Boxes that train no location; in a dual head, none of the one-to-many copy."""
    iou_means: Float[Array, " 2"]
    """The running means of 1 - IoU, one for each head copy, to pass to the next call."""


def detection_loss(
    predictions: Predictions,
    batch: Batch,
    config: LossConfig | None = None,
    iou_means: Float[Array, " 2"] | None = None,
    progress: Scalar | float = 0.0,
    axis_name: str | None = None,
) -> Loss:
    """YOLOv5's loss for predictions with objectness, and YOLOv10's for the rest.

    `progress` runs from 0 in the first epoch to 1 in the last. With `axis_name`, normalisers span all devices.
    """
    config = config or LossConfig()
    means = jnp.ones(2) if iou_means is None else jnp.asarray(iou_means)
    # Padding becomes a harmless box, so that no masked-out pair puts a NaN into the gradient.
    batch = batch._replace(boxes=jnp.where(batch.valid[..., None], batch.boxes, jnp.array(_UNIT_BOX)))
    ignored = batch.ignored if config.ignore_regions else batch.ignored[:, :0]
    counted = jnp.concatenate([~_covered(level, ignored) for level in predictions.levels], 1)
    if predictions.objectness is not None:
        terms, assigned, mean = _anchor_terms(predictions, batch, counted, config, means[0], axis_name)
    else:
        many = (config.assigner or TaskAligned(min_side=config.min_side))(predictions, batch)
        terms, mean = _dense_terms(predictions, batch, many, counted, config, means[0], axis_name)
        index = jnp.where(many.box < 0, batch.valid.shape[1], many.box)
        assigned = jnp.zeros_like(batch.valid).at[jnp.arange(len(index))[:, None], index].set(True, mode="drop")
        if (second := predictions.one_to_one) is not None:
            default = TaskAligned(config.one_to_one_k, config.one_to_one_k > 1, config.min_side)
            one = (config.one_to_one_assigner or default)(second, batch)
            more, second_mean = _dense_terms(second, batch, one, counted, config, means[1], axis_name)
            weights = (1 - progress) * jnp.array(config.first_weights) + progress * jnp.array(config.last_weights)
            terms = {name: weights[0] * terms[name] + weights[1] * more[name] for name in terms}
            means = means.at[1].set(second_mean)
    total = jnp.stack(list(terms.values())).sum() * len(batch.valid) * sharding.size(axis_name)
    return Loss(total, terms, (batch.valid & ~assigned).sum(dtype=jnp.float32), means.at[0].set(mean))


def _covered(level: Level, regions: Float[Array, "batch regions 4"]) -> Bool[Array, "batch locations"]:
    """Whether a location's cell centre is in a region. A product of row and column masks, to keep memory small."""

    def spanned(length: int, axis: int) -> Array:
        centres = (jnp.arange(length) + 0.5) * level.stride
        return ((regions[..., axis, None] <= centres) & (centres < regions[..., axis + 2, None])).astype(jnp.float32)

    cells = jnp.einsum("bry,brx->byx", spanned(level.height, 1), spanned(level.width, 0)) > 0
    return jnp.repeat(cells.reshape(len(regions), -1), level.per_cell, 1)


def _next_mean(mean: Scalar, summed: Scalar, count: Scalar) -> Scalar:
    return jnp.where(count > 0, 0.99 * mean + 0.01 * summed / jnp.maximum(count, 1), mean)


def _dense_terms(
    predictions: Predictions,
    batch: Batch,
    assignment: Assignment,
    counted: Bool[Array, "batch locations"],
    config: LossConfig,
    mean: Scalar,
    axis_name: str | None,
) -> tuple[dict[str, Scalar], Scalar]:
    positive, quality = assignment.box >= 0, assignment.quality
    image, index = jnp.arange(len(positive))[:, None], jnp.maximum(assignment.box, 0)
    targets, labels = batch.boxes[image, index], jnp.asarray(batch.labels)[image, index]

    plain = jnp.where(positive, iou_loss(stop_gradient(predictions.boxes), targets), 0)
    weight, summed, count = sharding.total(jnp.stack([quality.sum(), plain.sum(), positive.sum()]), axis_name)
    weight, mean = jnp.maximum(weight, 1), _next_mean(mean, summed, count)

    logits = predictions.logits
    wanted = quality[..., None] * jax.nn.one_hot(labels, logits.shape[-1])
    entropy = (jax.nn.softplus(logits) - wanted * logits) * (counted | positive)[..., None]
    terms = {
        "box": 7.5 * (quality * config.box_loss(predictions.boxes, targets, mean)).sum() / weight,
        "class": 0.5 * entropy.sum() / weight,
    }
    if predictions.distributions is not None:
        points = predictions.points
        sides = jnp.concatenate([points - targets[..., :2], targets[..., 2:] - points], -1)
        focal = distribution_focal_loss(predictions.distributions, sides / predictions.strides[:, None])
        terms["dfl"] = 1.5 * (quality * focal.mean(-1)).sum() / weight
    return terms, mean


def distribution_focal_loss(logits: Float[Array, "*shape bins"], target: Float[Array, "*shape"]) -> Array:
    """Cross-entropy with the two bins around `target`, each weighted by its nearness (Li et al., 2020)."""
    bins = logits.shape[-1]
    nearness = jnp.maximum(1 - jnp.abs(jnp.clip(target, 0, bins - 1.01)[..., None] - jnp.arange(bins)), 0)
    return -(nearness * jax.nn.log_softmax(logits)).sum(-1)


def _anchor_terms(
    predictions: Predictions,
    batch: Batch,
    counted: Bool[Array, "batch locations"],
    config: LossConfig,
    mean: Scalar,
    axis_name: str | None,
) -> tuple[dict[str, Scalar], Bool[Array, "batch boxes"], Scalar]:
    assert predictions.objectness is not None
    levels, classes = predictions.levels, predictions.logits.shape[-1]
    matches = (config.assigner or AnchorMatcher(config.min_side > 0))(predictions, batch)
    # All levels are handled at once.
    sizes = [level.locations for level in levels]
    location = jnp.concatenate([m.location + sum(sizes[:index]) for index, m in enumerate(matches)], -1)
    valid = jnp.concatenate([m.valid for m in matches], -1)
    match_level = np.repeat(np.arange(len(levels)), [m.valid.shape[-1] for m in matches])
    at = jnp.arange(len(valid))[:, None, None], jnp.where(valid, location, sum(sizes))

    targets = batch.boxes[:, :, None]
    predicted = predictions.boxes.at[at].get(mode="fill", fill_value=0)
    predicted = jnp.where(valid[..., None], predicted, jnp.array(_UNIT_BOX))
    plain = jnp.where(valid, iou_loss(stop_gradient(predicted), targets), 0)
    per_level = jax.ops.segment_sum(valid.sum((0, 1), dtype=jnp.float32), match_level, len(levels))
    per_level, summed = sharding.total((per_level, plain.sum()), axis_name)
    mean = _next_mean(mean, summed, per_level.sum())
    share = valid / jnp.maximum(per_level, 1)[match_level]  # Summing with these takes each level's mean.

    shares = jnp.zeros_like(predictions.objectness).at[at].add(share, mode="drop")
    right = predictions.logits.at[*at, batch.labels[..., None]].get(mode="fill", fill_value=0)
    entropy = (shares[..., None] * jax.nn.softplus(predictions.logits)).sum() - (share * right).sum()

    overlap = jnp.maximum(complete_iou(stop_gradient(predicted), targets), 0)
    wanted = jnp.zeros_like(shares).at[at].max(overlap, mode="drop")
    balance = OBJECTNESS_WEIGHTS.get(len(levels), [4.0 ** (1 - index) for index in range(len(levels))])
    weights = jnp.concatenate([jnp.full(size, weight / size) for weight, size in zip(balance, sizes, strict=True)])
    objectness = jax.nn.softplus(predictions.objectness) - wanted * predictions.objectness
    objectness = (objectness * weights * (counted | (shares > 0))).sum() / (len(valid) * sharding.size(axis_name))
    area = levels[0].height * levels[0].width * levels[0].stride ** 2 / 640**2
    terms = {
        "box": 0.05 * (share * config.box_loss(predicted, targets, mean)).sum(),
        "class": 0.5 / 80 * entropy * (classes > 1),  # The gain 0.5 x classes / 80, on a mean over classes.
        "objectness": area * objectness,
    }
    return terms, valid.any(-1), mean
