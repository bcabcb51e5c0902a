"""Joining, pooling and resizing maps. Nothing here has parameters."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from uavjax.kernels import depthwise_conv
from uavjax.nn.norm import Map


def join(*maps: Map) -> Map:
    """Concatenate channels."""
    return jnp.concatenate(maps, -1)


def upsample(x: Map, factor: int = 2) -> Map:
    """Nearest-neighbour enlargement."""
    batch, height, width, channels = x.shape
    spread = lax.broadcast_in_dim(x, (batch, height, factor, width, factor, channels), (0, 1, 3, 5))
    return spread.reshape(batch, height * factor, width * factor, channels)


def max_pool(x: Map, size: int) -> Map:
    """The maximum in a size x size window around each pixel, taken one axis at a time."""
    for window in ((1, size, 1, 1), (1, 1, size, 1)):
        x = lax.reduce_window(x, -np.inf, lax.max, window, (1, 1, 1, 1), "SAME")
    return x


def mean_pool(x: Map, size: int) -> Map:
    """The mean in a size x size window around each pixel, with zeros outside the map."""
    return _filter(x, np.full(size, 1 / size))


def blur(x: Map, sigma: float) -> Map:
    """A Gaussian filter cut at three sigma and normalised, with zeros outside the map."""
    if sigma == 0:
        return x
    radius = math.ceil(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return _filter(x, taps / taps.sum())


def _filter(x: Map, taps: np.ndarray) -> Map:
    strip = jnp.asarray(np.repeat(taps[:, None], x.shape[-1], 1), jnp.float32)
    return depthwise_conv(depthwise_conv(x, strip[:, None]), strip[None])
