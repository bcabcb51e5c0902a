"""Depthwise convolution."""

from jax import lax
from jaxtyping import Array, Float

from uavjax.kernels.dispatch import Implementation


def depthwise_conv(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "kh kw c"],
    *,
    stride: int = 1,
    implementation: Implementation | None = None,
) -> Float[Array, "n oh ow c"]:
    """Convolve each channel with its own filter, padding (k - 1) // 2 zeros on both sides."""
    kh, kw, channels = kernel.shape
    padding = [((k - 1) // 2,) * 2 for k in (kh, kw)]
    return lax.conv_general_dilated(
        x,
        kernel[:, :, None].astype(x.dtype),
        (stride, stride),
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=channels,
    )
