"""Both operations in float64 NumPy with gradients worked out by hand, and the cases that every form must pass."""

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from uavjax.kernels import dcnv4, depthwise_conv

# Of the largest expected magnitude.
TOLERANCE = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def dcnv4_reference(value, offset_mask, cotangent, groups, kernel_size=3, stride=1, dilation=1, offset_scale=1.0):
    _, height, width, channels = value.shape
    taps, centre, share = kernel_size**2, dilation * (kernel_size - 1) // 2, channels // groups
    result, d_value, d_offset_mask = np.zeros_like(cotangent), np.zeros_like(value), np.zeros_like(offset_mask)
    for group, i, j in np.ndindex(groups, kernel_size, kernel_size):
        own, tap = slice(group * share, (group + 1) * share), i * kernel_size + j
        at_x, at_weight = 3 * taps * group + 2 * tap, 3 * taps * group + 2 * taps + tap
        _, row, column = np.indices(offset_mask.shape[:3])
        x = column * stride + offset_scale * (i * dilation - centre + offset_mask[..., at_x])
        y = row * stride + offset_scale * (j * dilation - centre + offset_mask[..., at_x + 1])
        live = (x > -1) & (x < width) & (y > -1) & (y < height)
        for down, right in np.ndindex(2, 2):
            cy, cx = np.floor(y) + down, np.floor(x) + right
            hit = np.nonzero(live & (cx >= 0) & (cx < width) & (cy >= 0) & (cy < height))
            cells = (hit[0], cy[hit].astype(int), cx[hit].astype(int), own)
            wy, wx, weight = 1 - abs(y[hit] - cy[hit]), 1 - abs(x[hit] - cx[hit]), offset_mask[(*hit, at_weight)]
            result[(*hit, own)] += (weight * wy * wx)[:, None] * value[cells]
            np.add.at(d_value, cells, (weight * wy * wx)[:, None] * cotangent[(*hit, own)])
            dot = (value[cells] * cotangent[(*hit, own)]).sum(-1)
            d_offset_mask[(*hit, at_x)] += offset_scale * weight * wy * (2 * right - 1) * dot
            d_offset_mask[(*hit, at_x + 1)] += offset_scale * weight * wx * (2 * down - 1) * dot
            d_offset_mask[(*hit, at_weight)] += wy * wx * dot
    return result, d_value, d_offset_mask


def depthwise_reference(x, kernel, cotangent, stride=1):
    top, left = ((k - 1) // 2 for k in kernel.shape[:2])
    padded = np.pad(x, ((0, 0), (top, top), (left, left), (0, 0)))
    result, d_padded, d_kernel = np.zeros_like(cotangent), np.zeros_like(padded), np.zeros_like(kernel)
    _, rows, columns, _ = cotangent.shape
    for i, j in np.ndindex(kernel.shape[:2]):
        window = np.s_[:, i : i + rows * stride : stride, j : j + columns * stride : stride]
        result += padded[window] * kernel[i, j]
        d_padded[window] += cotangent * kernel[i, j]
        d_kernel[i, j] = (padded[window] * cotangent).sum((0, 1, 2))
    return result, d_padded[:, top : top + x.shape[1], left : left + x.shape[2]], d_kernel


def with_gradients(function):
    """(a, b, cotangent) -> (result, a's gradient, b's gradient)."""

    def run(a, b, cotangent):
        result, pull_back = jax.vjp(function, a, b)
        return result, *pull_back(cotangent)

    return run


def assert_close(found, expected, dtype):
    for name, ours, exact in zip(("result", "first gradient", "second gradient"), found, expected, strict=True):
        atol = TOLERANCE[dtype] * abs(exact).max()
        np.testing.assert_allclose(np.asarray(ours, float), exact, rtol=0, atol=atol, equal_nan=False, err_msg=name)


class Case:
    def function(self, implementation=None):
        return functools.partial(self.operation, **self.options, implementation=implementation)

    def expected(self, arrays):
        return self.reference(*(np.asarray(array, float) for array in arrays), **self.options)

    def check(self, dtype, implementation=None):
        arrays = self.arrays(jnp.dtype(dtype), np.random.default_rng(0))
        with jax.default_matmul_precision("highest"):
            found = jax.jit(with_gradients(self.function(implementation)))(*arrays)
        assert [array.dtype for array in found] == [arrays[0].dtype, arrays[0].dtype, arrays[1].dtype]
        assert_close(found, self.expected(arrays), dtype)


@dataclass
class DCNv4Case(Case):
    shape: tuple
    options: dict
    sigma: float = 1.5
    unused: int = 0
    hostile: bool = False
    operation, reference = staticmethod(dcnv4), staticmethod(dcnv4_reference)

    def arrays(self, dtype, rng):
        size, stride = self.options.get("kernel_size", 3), self.options.get("stride", 1)
        span, groups = self.options.get("dilation", 1) * (size - 1), self.options["groups"]
        pixels = (self.shape[0], *(len(range(0, side - span % 2, stride)) for side in self.shape[1:3]))
        # In 64ths, which float32 adds exactly: the gradient jumps at whole numbers, and some land right on them.
        offsets = np.round(rng.normal(0, self.sigma, (*pixels, groups, 2 * size**2)) * 64) / 64
        if self.hostile:
            values = [np.nan, np.inf, -np.inf, 6e4, -6e4, float(jnp.finfo(dtype).max), float(jnp.finfo(dtype).min)]
            offsets = np.where(rng.random(offsets.shape) < 0.3, rng.choice(values, offsets.shape), offsets)
        entries = np.concatenate([offsets, rng.normal(size=(*pixels, groups, size**2))], -1).reshape(*pixels, -1)
        entries = np.concatenate([entries, np.full((*pixels, self.unused), np.nan)], -1)
        value, cotangent = rng.normal(size=self.shape), rng.normal(size=(*pixels, self.shape[3]))
        return value.astype(dtype), entries.astype(dtype), cotangent.astype(dtype)


@dataclass
class DepthwiseCase(Case):
    shape: tuple
    size: tuple
    options: dict = field(default_factory=dict)
    operation, reference = staticmethod(depthwise_conv), staticmethod(depthwise_reference)

    def arrays(self, dtype, rng):
        stride = self.options.get("stride", 1)
        sides = (len(range(0, side - (k - 1) % 2, stride)) for side, k in zip(self.shape[1:3], self.size, strict=True))
        x, cotangent = rng.normal(size=self.shape), rng.normal(size=(self.shape[0], *sides, self.shape[3]))
        return x.astype(dtype), rng.normal(size=(*self.size, self.shape[3])).astype(np.float32), cotangent.astype(dtype)


CASES = {
    "dcnv4": DCNv4Case((2, 5, 9, 32), {"groups": 2}, unused=2),
    "dcnv4-zero-offsets": DCNv4Case((1, 4, 5, 4), {"groups": 1}, sigma=0),
    "dcnv4-far-odd-widths": DCNv4Case((1, 13, 3, 57), {"groups": 3}, sigma=4),
    "dcnv4-hostile": DCNv4Case((2, 5, 6, 8), {"groups": 1}, hostile=True),
    "dcnv4-one-line": DCNv4Case((2, 1, 5, 1), {"groups": 1}, sigma=0.7),
    "dcnv4-one-column": DCNv4Case((1, 5, 1, 8), {"groups": 1, "kernel_size": 1}, sigma=0.7),
    "dcnv4-strided": DCNv4Case((2, 9, 8, 12), {"groups": 2, "stride": 2, "dilation": 2, "offset_scale": 0.75}),
    "dcnv4-5x5-scaled": DCNv4Case((1, 6, 7, 8), {"groups": 1, "kernel_size": 5, "offset_scale": 1.5}),
    "dcnv4-even": DCNv4Case((1, 10, 10, 8), {"groups": 1, "kernel_size": 2}),
    "depthwise": DepthwiseCase((2, 8, 5, 40), (3, 3)),
    "depthwise-7x7-odd": DepthwiseCase((2, 5, 4, 21), (7, 7)),
    "depthwise-9x9-small-map": DepthwiseCase((1, 3, 2, 8), (9, 9)),
    "depthwise-stride-2": DepthwiseCase((2, 10, 7, 4), (3, 3), {"stride": 2}),
    "depthwise-even-stride-3": DepthwiseCase((1, 15, 8, 3), (4, 2), {"stride": 3}),
    "depthwise-1x11": DepthwiseCase((1, 3, 7, 42), (1, 11)),
    "depthwise-11x1": DepthwiseCase((1, 13, 5, 1), (11, 1)),
    "depthwise-1x33": DepthwiseCase((1, 1, 18, 2), (1, 33)),
}
MAIN = ["dcnv4", "depthwise"]
