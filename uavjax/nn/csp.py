"""The blocks of YOLOv5 and YOLOv10.

A *block* is built as `Block(features)` and called as `block(x, mode)`. A *unit* is a block that keeps its width.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen

from uavjax.nn.conv import ConvNormAct, RepDW
from uavjax.nn.norm import Map, Mode
from uavjax.nn.resample import join, max_pool

Block = Callable[..., linen.Module]


class Bottleneck(linen.Module):
    """Two convolutions, the second 3x3, with the input added if `residual`."""

    features: int
    residual: bool = True
    first_size: int = 3

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        y = ConvNormAct(self.features, self.first_size, name="first")(x, mode)
        y = ConvNormAct(self.features, 3, name="second")(y, mode)
        return x + y if self.residual else y


class CIB(linen.Module):
    """YOLOv10's compact inverted block: depthwise layers mix space and 1x1 layers mix channels."""

    features: int
    large_kernel: bool = True

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        y = ConvNormAct(size=3, name="first")(x, mode)
        y = ConvNormAct(2 * self.features, name="expand")(y, mode)
        y = (RepDW(name="middle") if self.large_kernel else ConvNormAct(size=3, name="middle"))(y, mode)
        y = ConvNormAct(self.features, name="reduce")(y, mode)
        return x + ConvNormAct(size=3, name="last")(y, mode)


class C3(linen.Module):
    """YOLOv5's cross-stage block: half the channels pass the units and half go round them."""

    features: int
    depth: int = 1
    unit: Block | None = None
    residual: bool = False

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        half = self.features // 2
        y = ConvNormAct(half, name="enter")(x, mode)
        bypass = ConvNormAct(half, name="bypass")(x, mode)
        for index in range(self.depth):
            name = f"unit{index}"
            y = (self.unit(half, name=name) if self.unit else Bottleneck(half, self.residual, 1, name=name))(y, mode)
        return ConvNormAct(self.features, name="leave")(join(y, bypass), mode)


class C2f(linen.Module):
    """YOLOv10's cross-stage block: the output sees both halves of the input and every unit's result."""

    features: int
    depth: int = 1
    unit: Block = Bottleneck

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        half = self.features // 2
        parts = [ConvNormAct(self.features, name="enter")(x, mode)]
        y = parts[0][..., half:]
        for index in range(self.depth):
            y = self.unit(half, name=f"unit{index}")(y, mode)
            parts.append(y)
        return ConvNormAct(self.features, name="leave")(join(*parts), mode)


class SPPF(linen.Module):
    """Spatial pyramid pooling by three chained 5x5 maxima."""

    features: int

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        maps = [ConvNormAct(x.shape[-1] // 2, name="enter")(x, mode)]
        for _ in range(3):
            maps.append(max_pool(maps[-1], 5))
        return ConvNormAct(self.features, name="leave")(join(*maps), mode)


class SCDown(linen.Module):
    """YOLOv10's downsampling: a 1x1 layer changes the channels, then a depthwise one halves the map."""

    features: int

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        x = ConvNormAct(self.features, name="channels")(x, mode)
        return ConvNormAct(size=3, stride=2, act=False, name="space")(x, mode)


class Attention(linen.Module):
    """Self-attention over all positions, with keys half as wide as values and a depthwise position term."""

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        batch, height, width, channels = x.shape
        heads = max(count for count in range(1, max(channels // 64, 1) + 1) if channels % (2 * count) == 0)
        key_width = channels // heads // 2
        qkv = ConvNormAct(2 * channels, act=False, name="qkv")(x, mode).reshape(batch, height * width, heads, -1)
        q, k, v = jnp.split(qkv, (key_width, 2 * key_width), -1)
        affinity = jnp.einsum("bqhc,bkhc->bhqk", q, k, preferred_element_type=jnp.float32) * key_width**-0.5
        y = jnp.einsum("bhqk,bkhc->bqhc", jax.nn.softmax(affinity).astype(x.dtype), v).reshape(x.shape)
        y += ConvNormAct(size=3, act=False, name="position")(v.reshape(x.shape), mode)
        return ConvNormAct(channels, act=False, name="project")(y, mode)


class PSA(linen.Module):
    """YOLOv10's partial self-attention: a transformer layer on half the channels."""

    features: int

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        kept, y = jnp.split(ConvNormAct(self.features, name="enter")(x, mode), 2, -1)
        y += Attention(name="attention")(y, mode)
        hidden = ConvNormAct(self.features, name="expand")(y, mode)
        y += ConvNormAct(self.features // 2, act=False, name="reduce")(hidden, mode)
        return ConvNormAct(self.features, name="leave")(join(kept, y), mode)
