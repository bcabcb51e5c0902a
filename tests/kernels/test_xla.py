"""The pure-JAX forms, and what the public functions refuse."""

import jax
import numpy as np
import pytest

from tests.kernels.reference import CASES, MAIN
from uavjax.kernels import dcnv4, depthwise_conv, portable


@pytest.mark.parametrize("name", CASES)
def test_matches_float64(name):
    CASES[name].check("float32", "xla")


@pytest.mark.parametrize("name", MAIN)
def test_bfloat16(name):
    CASES[name].check("bfloat16", "xla")


@pytest.mark.parametrize("name", ["dcnv4-hostile", "dcnv4-strided", "depthwise-even-stride-3"])
def test_portable_form_matches_float64(name):
    with portable():
        CASES[name].check("float32")


def test_dcnv4_layout():
    """The second tap is in the left column and the middle row, and its x comes first."""
    value = np.arange(20, dtype=np.float32).reshape(1, 4, 5, 1)
    entries = np.zeros((1, 4, 5, 27), np.float32)
    entries[..., 2:4], entries[..., 19] = (0.5, 1), 2
    assert dcnv4(value, entries, groups=1)[0, 1, 2, 0] == value[0, 2, 1, 0] + value[0, 2, 2, 0]


def test_empty_batch():
    assert dcnv4(np.zeros((0, 4, 4, 8)), np.zeros((0, 4, 4, 27)), groups=1).shape == (0, 4, 4, 8)
    assert depthwise_conv(np.zeros((0, 4, 4, 8)), np.zeros((3, 3, 8)), stride=2).shape == (0, 2, 2, 8)


@pytest.mark.parametrize(
    ("function", "second", "options", "message"),
    [
        (dcnv4, (1, 4, 4, 53), {"groups": 2}, r"\(1, 4, 4, at least 54\)"),
        (dcnv4, (1, 4, 4, 54), {"groups": 2, "stride": 2}, r"\(1, 2, 2, at least 54\)"),
        (dcnv4, (1, 4, 4, 81), {"groups": 3}, "multiple of groups=3"),
        (dcnv4, (1, 4, 4, 54), {"groups": 0}, "groups must be at least 1"),
        (dcnv4, (1, 4, 4, 54), {"groups": 2, "implementation": "cuda"}, "not 'cuda'"),
        (depthwise_conv, (3, 3, 1, 8), {}, r"kernel \(kh, kw, C\)"),
        (depthwise_conv, (3, 3, 8), {"stride": 0}, "stride must be at least 1"),
    ],
)
def test_bad_arguments(function, second, options, message):
    with pytest.raises(ValueError, match=message):
        function(np.zeros((1, 4, 4, 8)), np.zeros(second), **options)


def test_integers_are_refused():
    with pytest.raises(ValueError, match="floating-point"):
        depthwise_conv(np.zeros((1, 4, 4, 8), np.uint8), np.zeros((3, 3, 8)))


def test_a_table_past_int32_is_refused():
    value, entries = (jax.ShapeDtypeStruct((4096, 1024, 1024, c), np.float32) for c in (1, 27))
    with portable(), pytest.raises(ValueError, match="split the batch"):
        jax.eval_shape(lambda a, b: dcnv4(a, b, groups=1), value, entries)
