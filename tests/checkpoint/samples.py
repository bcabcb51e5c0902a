"""Weights of a model that is all head, so that reading them takes milliseconds."""

from dataclasses import replace

import jax
import numpy as np
from flax import linen

from uavjax import configs, models, nn
from uavjax.checkpoint import Weights


class Body(linen.Module):
    features: int = 4

    @linen.compact
    def __call__(self, x, mode):
        x = nn.ConvNormAct(self.features, 3, name="only")(x, mode)
        return [x[:, ::stride, ::stride] for stride in (4, 8, 16, 32)]


class Coarse(linen.Module):
    def __call__(self, maps, mode):
        return maps[1:]


CUSTOM = replace(configs.YOLOV5S, backbone=Body(), neck=Coarse())


def random_weights(config=CUSTOM, seed=0, classes=("car", "Fußgänger")):
    random = np.random.default_rng(seed)
    shapes = models.shapes(config.build(len(classes)))
    variables = jax.tree.map(lambda x: random.uniform(0.1, 1, x.shape).astype(x.dtype), shapes)
    return Weights(config, variables, classes, 64, 96, (3, 7))


def assert_same_bits(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(*(map(np.asarray, jax.tree.leaves(tree)) for tree in (first, second)), strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
