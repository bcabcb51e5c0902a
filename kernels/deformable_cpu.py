"""DCNv4 arranged for XLA on the CPU, where no pass may hold all the samples in memory at once."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uavjax.kernels.deformable import Deformable, take


def forward(op: Deformable, value: Array, offset_mask: Array) -> Array:
    # Written out tap by tap, the gathers and the sum become one loop; the barriers keep other work out of it.
    table, (weights, first) = lax.optimization_barrier((op.table(value), op.locate(value.shape, offset_mask)))
    terms = (
        take(table, first[..., tap] + step) * weight[..., tap, None]
        for tap in range(op.taps)
        for step, weight in zip(op.corner_steps(value.shape), weights, strict=True)
    )
    total = lax.optimization_barrier(functools.reduce(lax.add, terms))
    return total.reshape(*offset_mask.shape[:3], -1).astype(value.dtype)


def backward(op: Deformable, value: Array, offset_mask: Array, cotangent: Array) -> tuple[Array, Array]:
    table, to_value = jax.vjp(op.table, value)
    weights, to_offset_mask, first = jax.vjp(functools.partial(op.locate, value.shape), offset_mask, has_aux=True)
    steps = np.array(op.corner_steps(value.shape), np.int32)[:, None]

    def add_line(d_table: Array, line: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        first, weights, cotangent = line
        rows = first[:, None] + steps
        d_weights = jnp.einsum("pctd,pd->pct", take(table, rows), cotangent)
        shares = weights[..., None].astype(table.dtype) * cotangent[:, None, None]
        return d_table.at[rows].add(shares, mode="promise_in_bounds", wrap_negative_indices=False), d_weights

    # One line of output pixels at a time, so that its samples stay in the cache.
    lines = (offset_mask.shape[0] * offset_mask.shape[1], offset_mask.shape[2] * op.groups)
    stacked = jnp.stack(weights, axis=-2)
    inputs = (
        first.reshape(*lines, -1),
        stacked.reshape(*lines, 4, -1),
        cotangent.reshape(*lines, -1).astype(table.dtype),
    )
    d_table, d_weights = lax.scan(add_line, jnp.zeros_like(table), inputs)
    d_weights = d_weights.reshape(stacked.shape).astype(stacked.dtype)
    return *to_value(d_table), *to_offset_mask(list(jnp.unstack(d_weights, axis=-2)))
