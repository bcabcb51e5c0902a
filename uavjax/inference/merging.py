"""Joining what overlapping windows saw into one box for each object.

Two boxes show the same object if they agree within the region that both windows saw, whatever either window cut off.
An object takes at most one box from each window, so what one window told apart stays apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from uavjax import boxes as geometry
from uavjax.types import Detections

AGREEMENT = 0.5
"""The IoU, within the region that both windows saw, above which two boxes show one object."""
MARGIN = 0.005
"""A box's side this close to its window's edge, as a share of the window, was cut by it."""

_CELL = 64  # Pixels. Only boxes that share a cell are compared.


class Sighting(NamedTuple):
    """What one window saw, in the pixels of the whole image."""

    window: Int[np.ndarray, "4"]
    found: Detections


def merge(sightings: Sequence[Sighting], height: int, width: int, tile: int) -> Detections:
    """One image's detections, by falling score. Time and memory grow in proportion to the boxes."""
    if not sightings:
        return Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32))
    views = np.repeat(np.arange(len(sightings)), [len(found) for _, found in sightings])
    windows = np.array([window for window, _ in sightings], float)[views]
    boxes = np.concatenate([found.boxes for _, found in sightings])
    scores = np.concatenate([found.scores for _, found in sightings])
    labels = np.concatenate([found.labels for _, found in sightings]).astype(np.int32)
    sides = geometry.sizes(windows).max(1)
    is_cut = (np.abs(boxes - windows) <= MARGIN * sides[:, None]) & (windows != [0, 0, width, height])

    a, b = _neighbours(boxes, labels, views)
    common = np.hstack([np.maximum(windows[a, :2], windows[b, :2]), np.minimum(windows[a, 2:], windows[b, 2:])])
    low, high = np.tile(common[:, :2], 2), np.tile(common[:, 2:], 2)
    agreement = geometry.iou(boxes[a].clip(low, high), boxes[b].clip(low, high))
    order = np.argsort(-agreement * np.sqrt(scores[a] * scores[b]), kind="stable")
    order = order[agreement[order] > AGREEMENT]
    first, objects = np.unique(_join(a[order], b[order], views), return_inverse=True)
    best = np.zeros(len(first), np.float32)
    np.maximum.at(best, objects, scores)
    merged = Detections(_outlines(boxes, scores, is_cut, objects), best, labels[first], sightings[0].found.classes)
    return merged[np.argsort(-best, kind="stable")]


def _neighbours(boxes: np.ndarray, labels: np.ndarray, views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of overlapping boxes of one class from different windows, once, found through a grid."""
    low = (boxes[:, :2] // _CELL).astype(np.int64)
    spans = (boxes[:, 2:] // _CELL).astype(np.int64) - low + 1
    counts = spans.prod(1)
    owner = np.repeat(np.arange(len(boxes)), counts)
    rows, columns = np.divmod(np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner], spans[owner, 0])
    keys = (labels[owner].astype(np.int64) << 40) | (low[owner, 1] + rows << 20) | low[owner, 0] + columns
    order = np.argsort(keys, kind="stable")
    # A pair counts in the cell of its overlap's top left corner: the first row of one box, the first column of one.
    starts = ((rows == 0) + 2 * (columns == 0)).astype(np.uint8)[order]
    keys, owner = np.append(keys[order], -1), owner[order]
    pairs = [np.empty((2, 0), np.int64)]
    active, shift = np.arange(len(owner)), 1
    while len(active := active[keys[active + shift] == keys[active]]):
        here = active[starts[active] | starts[active + shift] == 3]
        pair = np.stack([owner[here], owner[here + shift]])
        pair = pair[:, views[pair[0]] != views[pair[1]]]
        pairs.append(pair[:, geometry.intersection(boxes[pair[0]], boxes[pair[1]]) > 0])
        shift += 1
    a, b = np.hstack(pairs)
    return a, b


def _join(a: np.ndarray, b: np.ndarray, views: np.ndarray) -> Int[np.ndarray, " boxes"]:
    """For each box, the box that heads its object. Pairs join in their order, unless one window saw both sides."""
    head, view = list(range(len(views))), views.tolist()
    members: dict[int, dict[int, int]] = {}
    for one, other in zip(a.tolist(), b.tolist(), strict=True):
        one, other = head[one], head[other]
        ours, theirs = members.get(one) or {view[one]: one}, members.get(other) or {view[other]: other}
        if ours.keys().isdisjoint(theirs):
            members[one] = ours | theirs
            members.pop(other, None)
            for box in theirs.values():
                head[box] = one
    return np.array(head, np.int64)


def _outlines(
    boxes: np.ndarray, weights: np.ndarray, is_cut: Bool[np.ndarray, "boxes 4"], objects: np.ndarray
) -> Float[np.ndarray, "objects 4"]:
    total = np.zeros((objects.max(initial=-1) + 1, 4))
    mass = total.copy()
    weights = weights[:, None] * np.where(is_cut, 1e-12, np.where(is_cut.any(1, keepdims=True), 1e-6, 1))
    np.add.at(total, objects, weights * boxes)
    np.add.at(mass, objects, weights)
    return (total / mass).astype(np.float32)
