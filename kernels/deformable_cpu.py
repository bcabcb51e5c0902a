"""DCNv4 arranged for XLA on the CPU, where no pass may hold all the samples in memory at once."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from uavjax.kernels.deformable import Deformable, take


def forward(op: Deformable, value: Array, offset_mask: Array) -> Array:
    table = op.table(value)
    taps = jax.tree.map(lambda array: array.reshape(op.taps, -1), op.locate(value.shape, offset_mask))

    def add_tap(total: Array, tap: tuple[list[Array], Array]) -> tuple[Array, None]:
        weights, first = tap
        for step, weight in zip(op.corner_steps(value.shape), weights, strict=True):
            total += take(table, first + step) * weight[:, None].astype(table.dtype)
        return total, None

    total, _ = lax.scan(add_tap, jnp.zeros((taps[1].shape[1], table.shape[1]), table.dtype), taps)
    return total.reshape(*offset_mask.shape[:3], -1).astype(value.dtype)


def backward(op: Deformable, value: Array, offset_mask: Array, cotangent: Array) -> tuple[Array, Array]:
    table, to_value = jax.vjp(op.table, value)
    weights, to_offset_mask, first = jax.vjp(functools.partial(op.locate, value.shape), offset_mask, has_aux=True)
    steps = jnp.array(op.corner_steps(value.shape), jnp.int32)
    taps, images, height, positions = first.shape
    lines = images * height

    def add_line(d_table: Array, line: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        first, weights, cotangent = line
        rows = (steps[:, None] + first[:, None]).reshape(positions, -1)
        d_weights = jnp.einsum("pkd,pd->pk", take(table, rows), cotangent)
        shares = weights[..., None].astype(table.dtype) * cotangent[:, None]
        d_table = d_table.at[rows].add(shares, mode="promise_in_bounds", wrap_negative_indices=False)
        return d_table, d_weights.astype(weights.dtype)

    def by_line(array: Array) -> Array:
        return jnp.moveaxis(array.reshape(-1, lines, positions), 0, -1)

    # One line of output pixels at a time, so that its samples stay in the cache.
    cotangent = cotangent.reshape(lines, positions, -1).astype(table.dtype)
    inputs = by_line(first), by_line(jnp.stack(weights)), cotangent
    d_table, d_weights = lax.scan(add_line, jnp.zeros_like(table), inputs)
    d_weights = jnp.moveaxis(d_weights, -1, 0).reshape(len(steps), taps, images, height, positions)
    return *to_value(d_table), *to_offset_mask(list(d_weights))
