"""The Triton kernels compile to real GPU code, with the wide loads and atomics that their speed rests on."""

import re
import subprocess

import jax
import jax.numpy as jnp
import pytest

from uavjax.kernels import cuda
from uavjax.kernels.deformable import Deformable
from uavjax.kernels.depthwise import Depthwise

triton = pytest.importorskip("triton")
from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from uavjax.kernels import deformable_triton, depthwise_triton  # noqa: E402

POINTERS = {"float32": "*fp32", "float16": "*fp16", "bfloat16": "*bf16"}


@pytest.fixture
def compile_for(monkeypatch, tmp_path):
    """Compile what both passes of an operation launch, refusing register spills. Returns each kernel's PTX."""

    def compile_all(capability, module, op, first, second):
        found = {}

        def launch(kernel, arguments, result, plan, *, grid, warps=4, accumulates=False):
            types = ["i32" if isinstance(a, int) else POINTERS[a.dtype.name] for a in (*arguments, result)]
            aligned = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(types) if name != "i32"}
            signature = dict(zip(kernel.arg_names, [*types, "constexpr"], strict=True))
            source = ASTSource(kernel, signature, {"plan": plan}, aligned)
            code = triton.compile(source, GPUTarget("cuda", capability, 32), cuda.compiler_options(warps)).asm
            (tmp_path / "kernel.cubin").write_bytes(code["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "kernel.cubin"]
            assert b"STACK:0 " in subprocess.check_output(command), f"{kernel.__name__} spills"
            found[kernel.__name__] = code["ptx"]
            return jnp.zeros(result.shape, result.dtype)

        monkeypatch.setattr(cuda, "launch", launch)
        jax.eval_shape(lambda a, b: module.backward(op, a, b, module.forward(op, a, b)), first, second)
        return found

    return compile_all


def loads(ptx, kind):
    return len(re.findall(rf"ld\.global\.{kind}\b", ptx))


@pytest.mark.parametrize(("capability", "dtype"), [(90, "bfloat16"), (80, "float16")])
def test_dcnv4(compile_for, capability, dtype):
    value, entries = (jax.ShapeDtypeStruct((16, 200, 200, c), dtype) for c in (64, 112))
    ptx = compile_for(capability, deformable_triton, Deformable(4, 3, 1, 1, 1.0), value, entries)
    assert (loads(ptx["dcnv4_forward"], "v4.b32"), loads(ptx["dcnv4_forward"], "b16")) == (36, 27)
    assert (loads(ptx["dcnv4_offset_gradient"], "v4.b32"), loads(ptx["dcnv4_offset_gradient"], "b16")) == (37, 27)
    window = ptx["dcnv4_value_gradient_by_window"]
    atomics = re.findall(r"(?:atom|red)\.global\S*", window)
    assert "mma" in window
    assert atomics
    assert all("relaxed" in atomic and ("v4" in atomic) == (capability >= 90) for atomic in atomics)


def test_dcnv4_in_float32_with_64_bit_indices(compile_for):
    value, entries = (jax.ShapeDtypeStruct((64, 1024, 1024, c), "float32") for c in (48, 6))
    ptx = compile_for(90, deformable_triton, Deformable(2, 1, 1, 1, 1.0), value, entries)
    assert ".v4.f32" in ptx["dcnv4_value_gradient"]


@pytest.mark.parametrize(("capability", "size", "stride", "channels"), [(90, 9, 1, 85), (80, 3, 2, 128)])
def test_depthwise(compile_for, capability, size, stride, channels):
    x = jax.ShapeDtypeStruct((16, 80, 80, channels), "bfloat16")
    ptx = compile_for(capability, depthwise_triton, Depthwise(stride), x, jnp.zeros((size, size, channels)))
    assert len(ptx) == 2
    assert all(0 < loads(code, "v4.b32") == code.count("ld.global") for code in ptx.values())
    assert "bar.sync" not in ptx["depthwise_correlate"]
