"""Depthwise convolution as sums of shifted slices, which XLA compiles to one vectorised loop on the CPU."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uavjax.kernels.depthwise import Depthwise, padding

TILE = 4  # A side of the patch of output pixels that one step adds to the kernel's gradient.


def forward(op: Depthwise, x: Array, kernel: Array) -> Array:
    edges = [(padding(k), padding(k), 0) for k in kernel.shape[:2]]
    return _correlate(_pad(x, edges), kernel, op.stride).astype(x.dtype)


def backward(op: Depthwise, x: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
    # The input's gradient is the cotangent, spread out by the stride, under the flipped kernel.
    edges = [
        (k - 1 - padding(k), side + padding(k) - (outputs - 1) * op.stride - 1, op.stride - 1)
        for k, side, outputs in zip(kernel.shape[:2], x.shape[1:3], cotangent.shape[1:3], strict=True)
    ]
    dx = _correlate(_pad(cotangent, edges), kernel[::-1, ::-1], 1)
    return dx.astype(x.dtype), _kernel_gradient(x, cotangent, kernel.shape, op.stride).astype(kernel.dtype)


def _pad(x: Array, edges: list[tuple[int, int, int]]) -> Array:
    """Widen to float32, and put zeros (before, after, between) the rows and the columns."""
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])


def _correlate(x: Array, kernel: Array, stride: int) -> Array:
    # The barriers stop XLA from rewriting each slice into the neighbouring layers, which doubles the time.
    x, kernel = lax.optimization_barrier((x, kernel[None].astype(x.dtype)))
    size = [(side - k) // stride + 1 for side, k in zip(x.shape[1:3], kernel.shape[1:3], strict=True)]
    return lax.optimization_barrier(_sum_of_shifts(x, kernel, size, stride=stride))


def _sum_of_shifts(x: Array, weights: Array, size: list[int], *, stride: int = 1, dilation: int = 1) -> Array:
    """result[n, y, x] = the sum over i, j of x[n, y * stride + i * dilation, ...] * weights[n, i, j]."""
    (n, _, _, channels), (sets, rows, columns, _) = x.shape, weights.shape
    height, width = ((side - 1) * stride + 1 for side in size)

    def term(i: int, j: int) -> Array:
        top, left = i * dilation, j * dilation
        shifted = lax.slice(x, (0, top, left, 0), (n, top + height, left + width, channels), (1, stride, stride, 1))
        return lax.mul(shifted, lax.slice(weights, (0, i, j, 0), (sets, i + 1, j + 1, channels)))

    return functools.reduce(lax.add, (term(i, j) for i, j in np.ndindex(rows, columns)))


def _kernel_gradient(x: Array, cotangent: Array, shape: tuple[int, ...], stride: int) -> Array:
    """Correlate x with the cotangent a tile at a time.

    A reduction for each tap would read both arrays from memory once a tap. A tile stays in the cache for them all.
    """
    kh, kw, channels = shape
    down, across = (-(-side // TILE) for side in cotangent.shape[1:3])
    cotangent = _pad(cotangent, [(0, -side % TILE, 0) for side in cotangent.shape[1:3]])
    # This is the forward pass's padded array wherever the tiles fit the map, and XLA then shares the two.
    edges = [
        (padding(k), max(padding(k), (outputs - 1) * stride + k - side - padding(k)), 0)
        for k, side, outputs in zip((kh, kw), x.shape[1:3], cotangent.shape[1:3], strict=True)
    ]
    x = _pad(x, edges)

    def patch(array: Array, top: Array, left: Array, height: int, width: int) -> Array:
        sizes = (len(array), height, width, channels)
        return lax.dynamic_slice(array, (0, top, left, 0), sizes, allow_negative_indices=False)

    def add_tile(tile: Array, total: Array) -> Array:
        top, left = (TILE * index(tile, jnp.asarray(across, tile.dtype)) for index in (lax.div, lax.rem))
        reach = (TILE - 1) * stride
        inputs = patch(x, top * stride, left * stride, reach + kh, reach + kw)
        return total + _sum_of_shifts(inputs, patch(cotangent, top, left, TILE, TILE), [kh, kw], dilation=stride)

    return lax.fori_loop(0, down * across, add_tile, jnp.zeros((len(x), *shape), x.dtype)).sum(0)
