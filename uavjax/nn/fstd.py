"""The blocks of FSTD-Net, reconstructed from its text and parameter counts."""

import math

import jax
import jax.numpy as jnp
from flax import linen

from uavjax.errors import UserError
from uavjax.kernels import dcnv4
from uavjax.nn.conv import Conv, ConvNormAct, convolve
from uavjax.nn.norm import BatchNorm, Map, Mode
from uavjax.nn.parameters import parameter, uniform
from uavjax.nn.resample import join, mean_pool


class DCNv4(linen.Module):
    """Deformable convolution v4 (Xiong et al., 2024) with its projections. A fresh layer outputs zero.

    With `mutable="intermediates"`, the offsets and weights are kept as `offset_mask`.
    """

    groups: int = 4

    @linen.compact
    def __call__(self, x: Map) -> Map:
        channels, zeros = x.shape[-1], linen.initializers.zeros
        if channels % self.groups:
            raise UserError(f"DCNv4 cannot split {channels} channels into {self.groups} groups")
        xavier = uniform(channels / 3)
        value = Conv(channels, kernel_init=xavier, bias_init=zeros, name="value")(x)
        padded = 8 * math.ceil(27 * self.groups / 8)
        offset_mask = Conv(padded, kernel_init=zeros, bias_init=zeros, dtype=jnp.float32, name="offsets")(x)
        self.sow("intermediates", "offset_mask", offset_mask)
        sampled = dcnv4(value, offset_mask, groups=self.groups)
        return Conv(channels, kernel_init=xavier, bias_init=zeros, name="project")(sampled)


class FEMFDS(linen.Module):
    """Feature extraction with flexible deformable sampling: a local 3x3 branch beside a DCNv4 branch."""

    features: int
    groups: int = 4

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        local = ConvNormAct(self.features // 2, 3, name="local")(x, mode)
        if x.shape[-1] != self.features:
            x = ConvNormAct(self.features, name="match")(x, mode)
        deformed = BatchNorm(act=True, name="deform_norm")(DCNv4(self.groups, name="deform")(x), mode)
        return ConvNormAct(self.features, name="merge")(join(local, deformed), mode)


class ParallelDepthwise(linen.Module):
    """The input plus biased depthwise convolutions of it, computed as the one convolution that they add up to."""

    sizes: tuple[int, ...] = (5, 7, 9)

    @linen.compact
    def __call__(self, x: Map) -> Map:
        channels, largest = x.shape[-1], max(self.sizes)
        kernels, biases = [jnp.ones((1, 1, channels))], []
        for size in self.sizes:
            kernels.append(parameter(self, f"kernel{size}", uniform(size * size), (size, size, channels)))
            biases.append(parameter(self, f"bias{size}", uniform(size * size), (channels,)))
        merged = jnp.stack([jnp.pad(k, [((largest - len(k)) // 2,) * 2] * 2 + [(0, 0)]) for k in kernels]).sum(0)
        return convolve(x, merged) + jnp.stack(biases).sum(0).astype(x.dtype)


class MSIEM(linen.Module):
    """Multi-scale information extraction: a 3x3, then 5x5, 7x7 and 9x9 depthwise layers side by side."""

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        scales = ParallelDepthwise(name="scales")(Conv(size=3, name="local")(x))
        return ConvNormAct(x.shape[-1], name="mix")(scales, mode)


class CIEM(linen.Module):
    """Contextual information extraction: attention in (0, 1) from pooling and two 11-pixel strips."""

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        y = ConvNormAct(x.shape[-1], name="enter")(mean_pool(x, 7), mode)
        y = Conv(size=(11, 1), name="column")(Conv(size=(1, 11), name="row")(y))
        return jax.nn.sigmoid(ConvNormAct(x.shape[-1], name="leave")(y, mode))


class MSCIEM(linen.Module):
    """Multi-scale features weighted by their context, plus a plain 3x3 branch (the SCB)."""

    features: int

    @linen.compact
    def __call__(self, x: Map, mode: Mode) -> Map:
        standard = ConvNormAct(self.features, 3, name="scb")(x, mode)
        reduced = ConvNormAct(self.features // 4, name="reduce")(x, mode)
        scales = MSIEM(name="msiem")(reduced, mode)
        attended = scales + scales * CIEM(name="ciem")(reduced, mode)
        return ConvNormAct(self.features, name="expand")(attended, mode) + standard
