"""Each rule in onnxruntime against JAX itself, on maps that are stored as NCHW, as they are inside a network."""

import math
import random
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from jax import lax

from uavjax import UserError, kernels, nn

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from uavjax.export.maps import RULES  # noqa: E402
from uavjax.export.tracing import Tracer  # noqa: E402

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


X = normal(2, 6, 4, 8)
KERNEL, GROUPED, DENSE, BIAS, DEPTHWISE = (
    normal(3, 3, 8, 5),
    normal(1, 3, 4, 6),
    normal(8, 5),
    normal(5),
    normal(5, 3, 8),
)
OFFSETS = normal(3, 3, 8, 60)
ACTIVATIONS = "celu elu gelu hard_silu leaky_relu log_sigmoid log_softmax mish relu relu6 silu softmax"
NHWC = ("NHWC", "HWIO", "NHWC")


def convert(function, x):
    graph, planes = Tracer(RULES), np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    results = graph.call(function, graph.input("x", planes.shape, x.dtype).transpose((0, 2, 3, 1)))
    model = graph.model({f"y{index}": y for index, y in enumerate(jax.tree.leaves(results))})
    onnx.checker.check_model(model, full_check=True)
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": planes})
    return found, Counter(node.op_type for node in model.graph.node)


def check(function, x=X):
    found, operators = convert(function, x)
    wanted = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(x)
    for a, b in zip(found, jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, strict=True)
    return operators


def conv(x, kernel=KERNEL):
    return nn.conv.convolve(x, kernel)


CASES = {
    "activations": lambda x: [getattr(jax.nn, name)(x) for name in ACTIVATIONS.split()],
    "exact gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "arithmetic": lambda x: (
        x**3,
        abs(x) ** 0.3,
        2**x,
        jnp.floor(x) % 3,
        jnp.sin(x),
        jnp.exp2(x),
        lax.clamp(0.0, x, 1.0),
    ),
    "logic": lambda x: (jnp.where((x > 0) & ~(x >= 1) | (x <= -1), x, 7), jnp.isfinite(jnp.log(x)), x.astype(int) // 2),
    "constants": lambda x: (x[:1, :1] + np.broadcast_to(X[0, 0], X.shape), x * jnp.arange(4.0)[:, None], x.sum() * X),
    "reductions": lambda x: (x.mean((1, 2)), x.max(3), x.min((0, 3)), x.prod(2), x.argmax(1), x.argmin(3), x.var()),
    "top k": lambda x: lax.top_k(x, 3),
    "slices": lambda x: (x[:, 1::2, ::-1], x[1, :, -1], x[..., None, 2:5], jnp.roll(x, 2, 1), jnp.split(x, [3], 3)),
    "joins": lambda x: (jnp.concatenate([X, x], 2), jnp.stack([x, -x], 2), jnp.unstack(x), jnp.tile(x, (1, 2, 1, 3))),
    "padding": lambda x: (jnp.pad(x, ((0, 0), (1, 2), (0, 3), (1, 0)), constant_values=4), jnp.pad(x, 1, "reflect")),
    "indexing": lambda x: (x[..., np.array([7, 0, 3])], x[:, np.array([[1], [5]]), np.array([0, 3])]),
    "indexing by values": lambda x: (
        jnp.take_along_axis(x, x.argmax(2, keepdims=True), 2),
        jnp.take(DENSE, (4 * x).astype(int), axis=0, fill_value=9),
    ),
    "resizing": lambda x: [jax.image.resize(x, (2, 9, 8, 8), method) for method in ("nearest", "bilinear")],
    "convolutions": lambda x: (
        lax.conv_general_dilated(x, KERNEL, (2, 1), ((0, 1), (2, 1)), None, (1, 2), NHWC) + BIAS,
        lax.conv_general_dilated(x, GROUPED, (1, 1), "SAME", None, None, NHWC, feature_group_count=2),
        lax.conv_general_dilated(x[:, 0], KERNEL[0], (1,), "SAME", None, None, ("NWC", "WIO", "NWC")),
        conv(x) + BIAS + BIAS,
        conv(x) + X[..., :5],
        kernels.depthwise_conv(x, DEPTHWISE, stride=2),
    ),
    "products": lambda x: (x @ DENSE, x[0] @ DENSE, jnp.einsum("bhwc,bkwc->bwkh", x, x), DENSE.T @ x.reshape(-1, 8).T),
    "pooling": lambda x: (linen.max_pool(x, (3, 2), (2, 1), "SAME"), linen.avg_pool(x, (3, 3), padding="SAME")),
    "recomputation": lambda x: jax.checkpoint(lambda x: lax.stop_gradient(x) * X)(x),
    "dcnv4": lambda x: kernels.dcnv4(x, conv(x, OFFSETS) / 4, groups=2),
    "dcnv4 with its options": lambda x: kernels.dcnv4(
        x, conv(x, OFFSETS)[:, ::2, ::2] / 8, groups=4, kernel_size=2, stride=2, dilation=2, offset_scale=0.7
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_computes_what_jax_does(name):
    check(CASES[name])


@pytest.mark.parametrize("batch", [1, 2])
def test_maps_are_never_transposed_between_layers(batch):
    def layers(x):
        y = jax.nn.silu(conv(conv(x, DENSE[None, None]) + BIAS, KERNEL.swapaxes(2, 3)))
        coarse = nn.resample.max_pool(y[:, ::2, ::2], 3)
        return nn.tfe(nn.upsample(y), y[..., 4:], coarse).transpose(0, 3, 1, 2)

    operators = check(layers, X[:batch])
    assert (operators["Conv"], operators["Resize"], operators["AveragePool"]) == (2, 2, 1)
    assert not operators.keys() & {"Transpose", "Reshape", "MatMul", "Expand"}


def test_any_chain_of_reshapes_and_transposes():
    draw = random.Random(0)

    def chain(x):
        for _ in range(4):
            shape = [1] * draw.randint(1, 5)
            for factor in [2] * int(math.log2(x.size // 3)) + [3]:
                shape[draw.randrange(len(shape))] *= factor
            x = x.reshape(shape)
            x = x.transpose(draw.sample(range(x.ndim), x.ndim)) if draw.random() < 0.6 else x
        return x

    for x in X, X[:1, :, :1]:
        state = draw.getstate()
        found, _ = convert(lambda x: [chain(x) for _ in range(40)], x)
        draw.setstate(state)
        for y in found:
            np.testing.assert_array_equal(y, chain(x), strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.sort(x), "'sort'"),
        (lambda x: lax.conv_transpose(x, KERNEL, (2, 2), "SAME"), "transposed"),
        (lambda x: lax.pad(x, 0.0, [(0, 0, 1)] * 4), "between elements"),
        (lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 1, 1, 2), (1,) * 4, "VALID"), "pooling"),
        (lambda x: x.astype(int) & 3, "bitwise"),
    ],
)
def test_what_a_rule_cannot_express_is_refused(function, message):
    with pytest.raises(UserError, match=message):
        convert(function, X)
