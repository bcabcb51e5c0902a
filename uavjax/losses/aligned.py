"""Task-aligned assignment (Feng et al., 2021), as YOLOv10 uses it.

Comparing every box with every location would take batch x boxes x locations of memory and time, nearly all of it
for pairs that cannot match. Here each box meets only a window of cells around it. Boxes are grouped by the window
they need, and a loop takes them in chunks, so time follows the real boxes and memory follows the locations.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from uavjax import boxes, sharding
from uavjax.losses.iou import complete_iou
from uavjax.predictions import Level, Predictions
from uavjax.types import Batch

WINDOWS = (32, 128, math.inf)
"""The longest box side, in pixels, of each group."""


class Assignment(NamedTuple):
    """What each location of an anchor-free head should learn."""

    box: Int[Array, "batch locations"]
    """An index into the image's boxes, or -1 for background."""
    quality: Float[Array, "batch locations"]
    """The class target and the weight of the box terms; 0 for background."""


class _Bids(NamedTuple):
    """For each location of the batch. Boxes are numbered through the batch as well."""

    claims: Int[Array, " cells"]
    claimant: Int[Array, " cells"]
    best_overlap: Float[Array, " cells"]
    best_box: Int[Array, " cells"]


@dataclass(frozen=True)
class TaskAligned:
    """Each box claims the `top_k` cells inside it with the highest probability^alpha x CIoU^beta."""

    top_k: int = 10
    keep_best: bool = False
    """Once contested cells are settled, each box keeps only its best."""
    min_side: float = 0
    """Smaller boxes look for cells as if they were this large. Over the finest stride, every box finds some."""
    alpha: float = 0.5
    beta: float = 6.0

    def __call__(self, predictions: Predictions, batch: Batch) -> Assignment:
        predictions = lax.stop_gradient(predictions)
        images, locations = predictions.logits.shape[:2]
        capacity = batch.valid.shape[1]
        targets, labels = jnp.reshape(batch.boxes, (-1, 4)), jnp.ravel(batch.labels)

        def measure(cell: Array, box: Array) -> tuple[Array, Array]:
            overlap = jnp.maximum(complete_iou(targets[box], predictions.boxes.reshape(-1, 4)[cell]), 0)
            probability = jax.nn.sigmoid(predictions.logits.reshape(images * locations, -1)[cell, labels[box]])
            return overlap, probability**self.alpha * overlap**self.beta

        growth = jnp.maximum(self.min_side - boxes.sizes(targets), 0) / 2
        reach = targets + boxes.from_corners(-growth, growth)
        group = sum(boxes.sizes(reach).max(-1) > side for side in WINDOWS)
        nobody = len(targets)

        def bid(side: float, members: Array, count: Array, index: Array, bids: _Bids) -> _Bids:
            box = members[index]
            cell, inside = _window(reach[box], predictions.levels, side)
            inside &= (index * len(box) + jnp.arange(len(box)) < count)[:, None]
            cell += (box // capacity * locations)[:, None]
            box = box[:, None]
            overlap, metric = (jnp.where(inside, value, 0) for value in measure(cell, box))
            top, rank = lax.top_k(metric, min(self.top_k, metric.shape[1]))
            claimed = jnp.take_along_axis(cell, rank, 1)
            best = bids.best_overlap.at[cell].max(overlap)
            best_box = jnp.where(best > bids.best_overlap, nobody, bids.best_box)
            return _Bids(
                bids.claims.at[claimed].add((top > 0).astype(jnp.int32)),
                bids.claimant.at[claimed].min(jnp.where(top > 0, box, nobody)),
                best,
                best_box.at[cell].min(jnp.where(inside & (overlap == best[cell]), box, nobody)),
            )

        cells = jnp.arange(images * locations)
        unowned = jnp.full_like(cells, nobody)
        bids = _Bids(jnp.zeros_like(cells), unowned, jnp.zeros(len(cells)), unowned)
        bids = sharding.varying(bids, sharding.varying_axes(predictions.boxes))
        for number, side in enumerate(WINDOWS):
            window = sum(math.prod(_extent(level, side)) for level in predictions.levels)
            chunk = min(max(len(cells) // (2 * window), 1), len(targets))
            wanted = jnp.ravel(batch.valid) & (group == number)
            members = jnp.flatnonzero(wanted, size=math.ceil(len(targets) / chunk) * chunk).reshape(-1, chunk)
            count = wanted.sum()
            bids = lax.fori_loop(0, (count + chunk - 1) // chunk, partial(bid, side, members, count), bids)

        # A contested cell goes to the box that it overlaps most, whether that box claimed it or not.
        owner = jnp.where(bids.claims > 1, bids.best_box, bids.claimant)
        overlap, metric = measure(cells, jnp.minimum(owner, nobody - 1))

        def highest(values: Array) -> Array:
            """Each cell's owner's largest value."""
            return jax.ops.segment_max(values, owner, nobody).at[owner].get(mode="fill", fill_value=0)

        if self.keep_best:
            first = highest(jnp.where(metric == highest(metric), -cells, -len(cells)))
            owner = jnp.where(cells == -first, owner, nobody)
        quality = jnp.where(owner < nobody, metric * highest(overlap) / (highest(metric) + 1e-9), 0)
        box = jnp.where(owner < nobody, owner % capacity, -1)
        return Assignment(box.reshape(images, locations), quality.reshape(images, locations))


def _extent(level: Level, side: float) -> tuple[int, int]:
    """The rows and columns of a window that holds every cell centre of a box with sides up to `side`."""
    cells = side / level.stride + 1
    return math.ceil(min(cells, level.height)), math.ceil(min(cells, level.width))


def _window(
    reach: Float[Array, "chunk 4"], levels: tuple[Level, ...], side: float
) -> tuple[Int[Array, "chunk window"], Bool[Array, "chunk window"]]:
    """The locations around each box on all levels, and which of them have their centre inside it."""

    def axis(low: Array, high: Array, length: int, limit: int, stride: int) -> tuple[Array, Array]:
        index = jnp.clip(jnp.floor(low / stride), 0, limit - length).astype(jnp.int32)[:, None] + jnp.arange(length)
        centre = (index + 0.5) * stride
        return index, (centre - low[:, None] > 1e-9) & (high[:, None] - centre > 1e-9)

    cells, inside, start = [], [], 0
    for level in levels:
        height, width = _extent(level, side)
        row, in_rows = axis(reach[:, 1], reach[:, 3], height, level.height, level.stride)
        column, in_columns = axis(reach[:, 0], reach[:, 2], width, level.width, level.stride)
        cells.append((start + row[:, :, None] * level.width + column[:, None]).reshape(len(reach), -1))
        inside.append((in_rows[:, :, None] & in_columns[:, None]).reshape(len(reach), -1))
        start += level.locations
    return jnp.concatenate(cells, 1), jnp.concatenate(inside, 1)
