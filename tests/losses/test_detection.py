"""The assigners and losses against plain loops over boxes and cells."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from uavjax import Batch, Predictions
from uavjax.losses import LossConfig, TaskAligned, complete_iou, detection_loss
from uavjax.predictions import Level

HEIGHT, WIDTH, CLASSES = 160, 192, 3
ANCHORS = {8: ((10, 13), (16, 30)), 16: ((30, 61), (62, 45)), 32: ((116, 90), (156, 198))}
loss = jax.jit(detection_loss, static_argnums=2)


def scene(seed, anchored=False, counts=(60, 0, 9), room=64):
    random = np.random.default_rng(seed)
    levels = tuple(Level(s, HEIGHT // s, WIDTH // s, ANCHORS[s] if anchored else ()) for s in ANCHORS)
    points = np.concatenate([level.points for level in levels])
    strides = np.concatenate([np.full(level.locations, level.stride) for level in levels])
    shape = len(counts), len(points)
    reach = random.uniform(0.3, 2.5, (*shape, 4)) * strides[:, None]
    found = Predictions(
        random.normal(-2, 2, (*shape, CLASSES)).astype("f"),
        np.concatenate([points - reach[..., :2], points + reach[..., 2:]], -1).astype("f"),
        levels,
        objectness=random.normal(-2, 2, shape).astype("f") if anchored else None,
        distributions=None if anchored else random.normal(size=(*shape, 4, 16)).astype("f"),
    )
    sizes = np.minimum(2 * 90 ** random.random((len(counts), room, 1)) * random.uniform(0.7, 1.4, (1, room, 2)), 159)
    low = random.random(sizes.shape) * ((WIDTH, HEIGHT) - sizes)
    valid = random.permuted(np.arange(room) < np.array(counts)[:, None], axis=1)
    boxes = (np.concatenate([low, low + sizes], -1) * valid[..., None]).astype("f")
    labels = random.integers(CLASSES, size=valid.shape)
    return found, Batch(None, boxes, labels, valid, np.zeros((len(counts), 1, 4), "f"))


def every_pair(found, batch):
    return np.asarray(jax.jit(complete_iou)(batch.boxes[:, :, None], found.boxes[:, None]), float)


def bce(logits, targets):
    return np.logaddexp(0, logits) - logits * targets


def assign_plainly(found, batch, assigner):
    owners, qualities, points = np.full(found.logits.shape[:2], -1), np.zeros(found.logits.shape[:2]), found.points
    for image, overlaps in enumerate(every_pair(found, batch)):
        box = batch.boxes[image, :, None]
        half = np.maximum(box[..., 2:] - box[..., :2], assigner.min_side) / 2
        inside = (np.abs(np.asarray(points) - (box[..., :2] + box[..., 2:]) / 2) < half).all(-1)
        u = np.maximum(overlaps, 0) * inside * batch.valid[image, :, None]
        t = (1 + np.exp(-found.logits[image].T[batch.labels[image]])) ** -0.5 * u**6
        claims = np.zeros(t.shape, bool)
        np.put_along_axis(claims, np.argsort(-t, 1)[:, : assigner.top_k], True, 1)
        claims &= t > 0
        owner = np.select([claims.sum(0) > 1, claims.any(0)], [u.argmax(0), claims.argmax(0)], -1)
        for index in set(owner) - {-1}:
            cells = np.flatnonzero(owner == index)
            cells = cells[[t[index, cells].argmax()]] if assigner.keep_best else cells
            owners[image, cells] = index
            qualities[image, cells] = t[index, cells] * u[index, cells].max() / (t[index, cells].max() + 1e-9)
    return owners, qualities


@pytest.mark.parametrize("assigner", [TaskAligned(), TaskAligned(1), TaskAligned(7, keep_best=True, min_side=16)])
def test_task_aligned_assignment(assigner):
    assign = jax.jit(assigner)
    for seed in range(6):
        found, batch = scene(seed)
        owners, qualities = assign_plainly(found, batch, assigner)
        result = assign(found, batch)
        assert (owners >= 0).sum() > 20
        np.testing.assert_array_equal(result.box, owners)
        np.testing.assert_allclose(result.quality, qualities, atol=1e-5)


def test_dual_loss():
    (many, batch), (one, _) = scene(0), scene(1)
    expected, means = np.zeros(3), []
    for found, top_k, weight in ((many, 10, 0.45), (one, 1, 0.55)):
        owners, qualities = assign_plainly(found, batch, TaskAligned(top_k))
        overlaps, wanted, box, dfl, ious = every_pair(found, batch), np.zeros(found.logits.shape), 0, 0, []
        points, strides = np.asarray(found.points), np.asarray(found.strides)
        for image, cell in np.argwhere(owners >= 0):
            index, q = owners[image, cell], qualities[image, cell]
            a, b = found.boxes[image, cell], batch.boxes[image, index]
            shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
            ious.append(shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared))
            wanted[image, cell, batch.labels[image, index]] = q
            box += q * (1 - overlaps[image, index, cell])
            sides = np.clip(np.r_[points[cell] - b[:2], b[2:] - points[cell]] / strides[cell], 0, 14.99)
            for y, logits in zip(sides, found.distributions[image, cell], strict=True):
                costs, i = np.log(np.exp(logits).sum()) - logits, int(y)
                dfl += q / 4 * ((i + 1 - y) * costs[i] + (y - i) * costs[i + 1])
        expected += weight * np.array([7.5 * box, 0.5 * bce(found.logits, wanted).sum(), 1.5 * dfl]) / qualities.sum()
        means.append(0.99 + 0.01 * (1 - np.mean(ious)))
    config = LossConfig(first_weights=(0.8, 0.2), last_weights=(0.1, 0.9))
    result = loss(replace(many, one_to_one=one), batch, config, progress=0.5)
    np.testing.assert_allclose([result.terms[name] for name in ("box", "class", "dfl")], expected, rtol=1e-4)
    np.testing.assert_allclose(result.total, 3 * expected.sum(), rtol=1e-4)
    np.testing.assert_allclose(result.iou_means, means, rtol=1e-6)
    trained = sum(len(set(row) - {-1}) for row in assign_plainly(many, batch, TaskAligned())[0])
    assert result.unassigned == batch.valid.sum() - trained > 0


def test_anchor_loss():
    found, batch = scene(0, anchored=True)
    overlaps, expected, start = every_pair(found, batch), np.zeros(3), 0
    for level, balance in zip(found.levels, (4, 1, 0.4), strict=True):
        wanted, box, classes = np.zeros(found.objectness.shape), [], []
        for image, index in np.argwhere(batch.valid):
            low, high = batch.boxes[image, index].reshape(2, 2)
            x, y = (low + high) / 2 / level.stride
            cells = [(x, y)]
            cells += [(x - 1, y)] * bool(x % 1 < 0.5 and x > 1) + [(x, y - 1)] * bool(y % 1 < 0.5 and y > 1)
            cells += [(x + 1, y)] * bool((level.width - x) % 1 < 0.5 and level.width - x > 1)
            cells += [(x, y + 1)] * bool((level.height - y) % 1 < 0.5 and level.height - y > 1)
            for number, anchor in enumerate(level.anchors):
                for column, row in cells if all(0.25 < ratio < 4 for ratio in (high - low) / anchor) else ():
                    at = start + (int(row) * level.width + int(column)) * 2 + number
                    box.append(1 - overlaps[image, index, at])
                    classes.append(bce(found.logits[image, at], np.eye(CLASSES)[batch.labels[image, index]]))
                    wanted[image, at] = max(wanted[image, at], overlaps[image, index, at])
        objectness = bce(found.objectness, wanted)[:, start : (start := start + level.locations)].mean()
        expected += np.mean(box), np.mean(classes), balance * objectness
    expected *= 0.05, 0.5 * CLASSES / 80, HEIGHT * WIDTH / 640**2
    result = loss(found, batch)
    np.testing.assert_allclose([result.terms[name] for name in ("box", "class", "objectness")], expected, rtol=1e-4)
    assert result.unassigned > 0
    assert loss(found, batch, LossConfig(min_side=8)).unassigned == 0


@pytest.mark.parametrize("anchored", [False, True])
def test_ignored_regions_and_empty_images(anchored):
    found, batch = scene(0, anchored, counts=(0, 0, 0))
    batch.ignored[0, 0] = 0, 32, 64, 96
    gradient = jax.jit(jax.grad(lambda found: detection_loss(found, batch).total))(found)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    pushed = np.asarray(gradient.objectness if anchored else gradient.logits[..., 0]) > 0
    x, y = np.asarray(found.points).T
    np.testing.assert_array_equal(pushed[0], ~((x < 64) & (y > 32) & (y < 96)))
    assert pushed[1:].all()


def test_a_mosaic_of_the_densest_images_needs_no_more_memory():
    levels = tuple(Level(stride, 640 // stride, 640 // stride) for stride in (4, 8, 16, 32))

    def zeros(*shape, dtype="f"):
        return jax.ShapeDtypeStruct((16, *shape), dtype)

    def memory(room):
        batch = Batch(None, zeros(room, 4), zeros(room, dtype="i"), zeros(room, dtype=bool), None)
        lowered = jax.jit(TaskAligned()).lower(Predictions(zeros(34000, 10), zeros(34000, 4), levels), batch)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert memory(4096) < 1.2 * memory(256) < 100e6  # One float for every pair would be 8.9 GB.
