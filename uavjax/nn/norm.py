"""Batch normalisation with PyTorch's running statistics, fused with SiLU."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen
from jax import lax
from jaxtyping import Array, Float

from uavjax import sharding
from uavjax.nn.parameters import parameter

Map = Float[Array, "batch height width channels"]
Vector = Float[Array, " channels"]
EPSILON = 1e-3


class Mode(NamedTuple):
    """How a block is being run. Every block takes it after its input and hands it on."""

    train: bool = False
    axis_name: str | None = None
    """The mapped axis over which batch statistics are pooled."""
    least_rate: float | Array = 0.0
    """Running statistics move at least this far to the batch's. 1/n at batch n makes them a plain mean at first."""


class BatchNorm(linen.Module):
    """Normalises over all axes but the last. The running variance takes the unbiased batch variance."""

    act: bool = False
    epsilon: float = EPSILON
    rate: float = 0.03

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        shape = x.shape[-1:]
        scale = parameter(self, "scale", linen.initializers.ones, shape)
        bias = parameter(self, "bias", linen.initializers.zeros, shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        var = self.variable("batch_stats", "var", jnp.ones, shape)
        if not mode.train or self.is_initializing():
            return _infer(x, scale, bias, mean.value, var.value, self.epsilon, self.act)
        y, mean.value, var.value = _train(
            x, scale, bias, mean.value, var.value, mode.least_rate, self.rate, self.epsilon, self.act, mode.axis_name
        )
        return y


def _activate(x: Map, gain: Vector, shift: Vector, act: bool) -> Map:
    z = x * gain + shift
    return (jax.nn.silu(z) if act else z).astype(x.dtype)


@partial(jax.jit, static_argnums=(5, 6), inline=True)  # Layers of one shape are traced once.
def _infer(x: Map, scale: Vector, bias: Vector, mean: Vector, var: Vector, epsilon: float, act: bool) -> Map:
    gain = scale * lax.rsqrt(var + epsilon)
    return _activate(x, gain, bias - mean * gain, act)


@partial(jax.jit, static_argnums=(6, 7, 8, 9), inline=True)
def _train(
    x: Map,
    scale: Vector,
    bias: Vector,
    running_mean: Vector,
    running_var: Vector,
    least_rate: float | Array,
    rate: float,
    epsilon: float,
    act: bool,
    axis_name: str | None,
) -> tuple[Map, Vector, Vector]:
    wide = lax.stop_gradient(x).astype(jnp.float32)
    mean, square = _pool(_sum(wide), _sum(wide * wide), x, axis_name)
    var = jnp.maximum(square - mean * mean, 0)
    scale, bias = sharding.varying((scale, bias), sharding.varying_axes(x))
    y = _normalise(x, scale, bias, mean, lax.rsqrt(var + epsilon), act, axis_name)
    count, step = _count(x, axis_name), jnp.maximum(rate, least_rate)
    unbiased = var * (count / max(count - 1, 1))
    return y, running_mean + step * (mean - running_mean), running_var + step * (unbiased - running_var)


def _sum(x: Map) -> Vector:
    return x.reshape(-1, x.shape[-1]).sum(0)


def _count(x: Map, axis_name: str | None) -> int:
    return x.size // x.shape[-1] * sharding.size(axis_name)


def _pool(first: Vector, second: Vector, x: Map, axis_name: str | None) -> tuple[Vector, Vector]:
    """Two of this device's sums as means over all devices, in one collective."""
    if axis_name:
        first, second = lax.psum(jnp.stack([first, second]), axis_name)
    return first / _count(x, axis_name), second / _count(x, axis_name)


@partial(jax.custom_vjp, nondiff_argnums=(5, 6))
def _normalise(x: Map, scale: Vector, bias: Vector, mean: Vector, rstd: Vector, act: bool, axis: str | None) -> Map:
    """`mean` and `rstd` must be those of `x`: the gradient includes their part, and keeps only `x` in memory."""
    return _activate(x, scale * rstd, bias - mean * scale * rstd, act)


def _forward(
    x: Map, scale: Vector, bias: Vector, mean: Vector, rstd: Vector, act: bool, axis: str | None
) -> tuple[Map, tuple[Array, ...]]:
    return _normalise(x, scale, bias, mean, rstd, act, axis), (x, scale, bias, mean, rstd)


def _backward(act: bool, axis: str | None, saved: tuple[Array, ...], grad: Map) -> tuple[Array | None, ...]:
    x, scale, bias, mean, rstd = saved
    unit = (x - mean) * rstd
    grad = grad.astype(jnp.float32)
    if act:
        z = unit * scale + bias
        gate = jax.nn.sigmoid(z)
        grad = grad * gate * (1 + z * (1 - gate))
    d_bias, d_scale = _sum(grad), _sum(grad * unit)
    along_mean, along_unit = _pool(d_bias, d_scale, x, axis)
    d_x = (grad - along_mean - unit * along_unit) * (scale * rstd)
    return d_x.astype(x.dtype), d_scale, d_bias, None, None


_normalise.defvjp(_forward, _backward)
