"""DCNv4's sampling."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from uavjax.kernels.dispatch import Implementation


def dcnv4(
    value: Float[Array, "n h w c"],
    offset_mask: Float[Array, "n oh ow p"],
    *,
    groups: int,
    kernel_size: int = 3,
    stride: int = 1,
    dilation: int = 1,
    offset_scale: float = 1.0,
    implementation: Implementation | None = None,
) -> Float[Array, "n oh ow c"]:
    """Sum weighted bilinear samples of each group of channels."""
    n, h, w, c = value.shape
    _, oh, ow, _ = offset_mask.shape
    taps = kernel_size**2
    om = offset_mask[..., : 3 * taps * groups].astype(jnp.float32).reshape(n, oh, ow, groups, 3 * taps)
    column, row = (np.array(np.divmod(np.arange(taps), kernel_size), np.float32) - (kernel_size - 1) / 2) * dilation
    x = np.arange(ow, dtype=np.float32)[:, None, None] * stride + offset_scale * (column + om[..., 0 : 2 * taps : 2])
    y = np.arange(oh, dtype=np.float32)[:, None, None, None] * stride + offset_scale * (row + om[..., 1 : 2 * taps : 2])
    live = (x > -1) & (x < w) & (y > -1) & (y < h)
    x, y, weight = (jnp.where(live, a, 0) for a in (x, y, om[..., 2 * taps :]))
    x0, y0 = jnp.floor(x), jnp.floor(y)
    rows = jnp.pad(value, ((0, 0), (1, 1), (1, 1), (0, 0))).reshape(-1, c // groups)
    image, group = np.arange(n)[:, None, None, None, None], np.arange(groups)[:, None]
    first = ((image * (h + 2) + y0.astype(int) + 1) * (w + 2) + x0.astype(int) + 1) * groups + group
    total = jnp.zeros((n, oh, ow, groups, c // groups), jnp.float32)
    for j, wy in enumerate((1 - (y - y0), y - y0)):
        for i, wx in enumerate((1 - (x - x0), x - x0)):
            total += (rows[first + (j * (w + 2) + i) * groups] * (weight * wx * wy)[..., None]).sum(-2)
    return total.reshape(n, oh, ow, c).astype(value.dtype)
