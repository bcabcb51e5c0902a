import jax
import numpy as np
import pytest

from uavjax import sharding
from uavjax.nn import dense


@pytest.mark.parametrize(
    ("size", "stride", "height", "width"), [(3, 1, 12, 10), (3, 2, 11, 13), (6, 2, 12, 90), (1, 2, 6, 4)]
)
@pytest.mark.parametrize("mapped", [False, True])
def test_the_banded_gradient_is_xlas(size, stride, height, width, mapped, monkeypatch):
    for name, value in (("BAND", 32), ("LEAST_PIXELS", 0), ("LEAST_VALUES", 0)):
        monkeypatch.setattr(dense, name, value)
    random = np.random.default_rng(0)
    x, kernel = (random.normal(size=shape).astype("f") for shape in ((2, height, width, 3), (size, size, 3, 5)))

    def gradients(train):
        def convolve(x, kernel):
            return dense.dense_conv(x, kernel, stride, train)

        if mapped:
            mesh, specs = sharding.mesh(jax.devices()[:1]), (sharding.SPLIT, sharding.COPIED)
            convolve = jax.shard_map(convolve, mesh=mesh, in_specs=specs, out_specs=sharding.SPLIT)
        traced = jax.jit(jax.grad(lambda x, kernel: jax.numpy.sin(convolve(x, kernel)).sum(), (0, 1))).trace(x, kernel)
        assert ("scan" in str(traced.jaxpr)) == train
        return traced.lower().compile()(x, kernel)

    for ours, expected in zip(gradients(True), gradients(False), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3)
