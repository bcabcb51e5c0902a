"""Each loss against its paper's formula, written out for one pair of boxes."""

import math

import jax
import numpy as np
import pytest

from uavjax.losses import BOX_LOSSES

MEAN = 0.6


def reference(name, a, b, frozen=None):
    """`frozen` is the predicted box as the terms without a gradient see it."""

    def parts(a):
        (w, h), (tw, th) = a[2:] - a[:2], b[2:] - b[:2]
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        v = 4 / math.pi**2 * (math.atan(tw / th) - math.atan(w / h)) ** 2
        return 1 - shared / (w * h + tw * th - shared), np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2]), v

    (loss, hull, v), (loss0, hull0, v0) = parts(a), parts(a if frozen is None else frozen)
    gap, size, target = (a[:2] + a[2:] - b[:2] - b[2:]) / 2, a[2:] - a[:2], b[2:] - b[:2]
    angle = 1 - 2 * math.sin(math.asin(abs(gap[1]) / math.hypot(*gap)) - math.pi / 4) ** 2
    distance = sum(1 - np.exp(-(2 - angle) * (gap / hull) ** 2))
    shape = sum((1 - np.exp(-abs(size - target) / np.maximum(size, target))) ** 4)
    wise, beta = math.exp(gap @ gap / (hull0 @ hull0)) * loss, loss0 / MEAN
    return {
        "iou": loss,
        "ciou": loss + gap @ gap / (hull @ hull) + v0 / (loss0 + v0) * v,
        "eiou": loss + gap @ gap / (hull @ hull) + sum((size - target) ** 2 / hull**2),
        "siou": loss + (distance + shape) / 2,
        "wiou-v1": wise,
        "wiou-v2": beta**0.5 * wise,
        "wiou-v3": beta / (2.7 * 1.7 ** (beta - 2.7)) * wise,
    }[name]


@pytest.mark.parametrize("name", BOX_LOSSES)
def test_values_and_gradients(name):
    random = np.random.default_rng(0)
    low = random.uniform(0, 12, (2, 30, 2))
    predicted, target = np.concatenate([low, low + random.uniform(2, 15, low.shape)], -1)
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda a, b: BOX_LOSSES[name](a, b, MEAN))))
    for a, b, value, gradient in zip(predicted, target, *jax.device_get(both(predicted, target)), strict=True):
        assert value == pytest.approx(reference(name, a, b), abs=1e-5)
        slopes = [(reference(name, a + d, b, a) - reference(name, a - d, b, a)) / 2e-6 for d in 1e-6 * np.eye(4)]
        np.testing.assert_allclose(gradient, slopes, atol=1e-5)

    # Equal boxes, and a prediction that has shrunk to a point.
    degenerate = np.stack([target[0], np.tile(target[1, :2], 2)] * 15)
    values, gradients = both(degenerate, np.tile(target[:2], (15, 1)))
    assert abs(values[0]) < 1e-5
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()
