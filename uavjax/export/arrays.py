"""ONNX for JAX's arithmetic, and for the primitives that move elements about."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uavjax.export.graph import Operand, Value, integers, natural, pick
from uavjax.export.tracing import Rule, Tracer, UnsupportedError, spread

_SAME_NAME = "abs add atan ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_OPERATORS = {name: name.capitalize() for name in _SAME_NAME.split()} | {"logistic": "Sigmoid"}
_TESTS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_LOGIC = ("and", "or", "xor", "not")
_FORMULAS: dict[str, Callable[..., Array]] = {
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "erfc": lambda x: 1 - lax.erf(x),
    "exp2": lambda x: lax.exp(x * math.log(2)),
    "expm1": lambda x: lax.exp(x) - 1,
    "is_finite": lambda x: lax.abs(x) < np.inf,
    "log1p": lambda x: lax.log(1 + x),
    "ne": lambda a, b: ~lax.eq(a, b),
    "rsqrt": lambda x: 1 / lax.sqrt(x),
    "square": lambda x: x * x,
}


def shape_of(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


def _operator(graph: Tracer, equation: Any, *operands: Operand) -> Value:
    name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
    if name in _LOGIC and dtype != np.bool_:
        raise UnsupportedError(f"a bitwise '{name}'")
    if name == "pow" and operands[1].dtype != dtype:
        return graph.call(lambda x, y: x ** y.astype(dtype), *operands)
    return graph.elementwise((_OPERATORS | _TESTS).get(name, name.capitalize()), *operands, dtype=dtype)


def _formula(graph: Tracer, equation: Any, *operands: Operand) -> Value:
    return graph.call(_FORMULAS[equation.primitive.name], *operands)


def _integer_pow(graph: Tracer, equation: Any, x: Value) -> Value:
    if equation.params["y"] == 2:
        return graph.elementwise("Mul", x, x)
    return graph.elementwise("Pow", x, np.array(equation.params["y"], x.dtype))


def _select(graph: Tracer, equation: Any, which: Operand, *cases: Operand) -> Value:
    if which.dtype != bool:
        raise UnsupportedError("a choice among more than two arrays")
    return graph.elementwise("Where", which, *cases[::-1])


def _reduced(x: Value, name: str, axes: tuple[int, ...], dtype: Any) -> Value:
    kept = [axis for axis in natural(x) if axis not in axes]
    order = tuple(kept.index(axis) for axis in x.order if axis in kept)
    return Value(name, pick(x.shape, kept), np.dtype(dtype), order)


def reduce(graph: Tracer, equation: Any, x: Value) -> Value:
    op, axes = "Reduce" + equation.primitive.name.removeprefix("reduce_").capitalize(), equation.params["axes"]
    if not axes:
        return x
    stored = [x.order.index(axis) for axis in axes]
    if op == "ReduceSum":
        return _reduced(x, graph.node(op, [x.name, integers(*stored)], {"keepdims": 0}), axes, x.dtype)
    return _reduced(x, graph.node(op, [x.name], {"axes": stored, "keepdims": 0}), axes, x.dtype)


def _arg_extreme(graph: Tracer, equation: Any, x: Value) -> Value:
    op, axes = "Arg" + equation.primitive.name[3:].capitalize(), equation.params["axes"]
    name = graph.node(op, [x.name], {"axis": x.order.index(axes[0]), "keepdims": 0})
    return graph.cast(_reduced(x, name, axes, np.int64), equation.params["index_dtype"])


def _top_k(graph: Tracer, equation: Any, x: Value) -> list[Value]:
    axis, shape = x.order.index(equation.params.get("axis", -1) % x.ndim), shape_of(equation)
    best, where = graph.nodes("TopK", [x.name, integers(equation.params["k"])], {"axis": axis}, 2)
    return [graph.like(x, best, shape), graph.cast(Value(where, shape, np.dtype(np.int64), x.order), np.int32)]


def reshape(graph: Tracer, equation: Any, x: Value) -> Value:
    axes = equation.params["dimensions"]
    return graph.reshape(x if axes is None else x.transpose(axes), shape_of(equation))


def _broadcast(graph: Tracer, equation: Any, x: Value) -> Value:
    y, shape = graph.reshape(x, spread(x, equation)), shape_of(equation)
    if y.shape == shape:
        return y
    name = graph.node("Expand", [y.name, integers(*pick(shape, y.order))])
    return Value(name, shape, y.dtype, y.order, ("broadcast", x, equation.params["broadcast_dimensions"]))


def _concatenate(graph: Tracer, equation: Any, *parts: Operand) -> Value:
    model = max((x for x in parts if isinstance(x, Value)), key=lambda x: x.size)
    inputs = [graph.stored(x, model.order) for x in parts]
    name = graph.node("Concat", inputs, {"axis": model.order.index(equation.params["dimension"])})
    return graph.like(model, name, shape_of(equation))


def _stack(graph: Tracer, equation: Any, *parts: Operand) -> Value:
    axis = equation.params["axis"]
    return graph.call(lambda *parts: lax.concatenate([jnp.expand_dims(x, axis) for x in parts], axis), *parts)


def _split(graph: Tracer, equation: Any, x: Value) -> list[Value]:
    sizes, axis = equation.params["sizes"], x.order.index(equation.params["axis"])
    names = graph.nodes("Split", [x.name, integers(*sizes)], {"axis": axis}, len(sizes))
    return [graph.like(x, name, out.aval.shape) for name, out in zip(names, equation.outvars, strict=True)]


def _unstack(graph: Tracer, equation: Any, x: Value) -> list[Value]:
    axis = equation.params["axis"]
    return graph.call(lambda x: [part.squeeze(axis) for part in lax.split(x, [1] * x.shape[axis], axis)], x)


def _sliced(graph: Tracer, x: Value, ranges: dict[int, tuple[int, int, int]], shape: tuple[int, ...]) -> Value:
    if not ranges:
        return x
    starts, stops, steps = (integers(*column) for column in zip(*ranges.values(), strict=True))
    axes = integers(*map(x.order.index, ranges))
    return graph.like(x, graph.node("Slice", [x.name, starts, stops, axes, steps]), shape)


def _slice(graph: Tracer, equation: Any, x: Value) -> Value:
    params = equation.params
    ranges = zip(params["start_indices"], params["limit_indices"], params["strides"] or [1] * x.ndim, strict=True)
    cut = {axis: part for axis, part in enumerate(ranges) if part != (0, x.shape[axis], 1)}
    return _sliced(graph, x, cut, shape_of(equation))


def _reverse(graph: Tracer, equation: Any, x: Value) -> Value:
    return _sliced(graph, x, {axis: (-1, -x.shape[axis] - 1, -1) for axis in equation.params["dimensions"]}, x.shape)


def _tile(graph: Tracer, equation: Any, x: Value) -> Value:
    repeats = integers(*pick(equation.params["reps"], x.order))
    return graph.like(x, graph.node("Tile", [x.name, repeats]), shape_of(equation))


def _pad(graph: Tracer, equation: Any, x: Operand, filling: Operand) -> Value:
    low, high, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise UnsupportedError("padding between elements")
    order = x.order if isinstance(x, Value) else natural(x)
    inputs = graph.stored(x, order), integers(*pick(low, order), *pick(high, order)), graph.stored(filling)
    return Value(graph.node("Pad", inputs), shape_of(equation), x.dtype, order)


def _gather(graph: Tracer, equation: Any, x: Operand, indices: Operand) -> Value:
    """Indexing by arrays: the indexed axes are flattened into the rows of a table."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    indexed = (*numbers.operand_batching_dims, *numbers.start_index_map)
    whole = [axis for axis in natural(x) if axis not in indexed]
    if any(sizes[axis] != (1 if axis in indexed else x.shape[axis]) for axis in natural(x)):
        raise UnsupportedError("a gather of partial slices")
    lengths, outer = pick(x.shape, indexed), indices.shape[:-1]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    inner = [size for axis, size in enumerate(sizes) if axis not in dropped]

    def locate(x: Array, indices: Array) -> tuple[Array, Array, Array]:
        parts = [lax.broadcasted_iota(np.int32, outer, axis) for axis in numbers.start_indices_batching_dims]
        parts += [part.astype(np.int32) for part in jnp.unstack(indices, axis=-1)]
        row, inside = jnp.zeros(outer, np.int32), jnp.ones(outer, bool)
        for part, length in zip(parts, lengths, strict=True):
            row, inside = row * length + jnp.clip(part, 0, length - 1), inside & (part >= 0) & (part < length)
        return x.transpose(*indexed, *whole).reshape(math.prod(lengths), *inner), row, inside

    def arrange(rows: Array, inside: Array) -> Array:
        if equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
            rows = jnp.where(inside.reshape(outer + (1,) * len(inner)), rows, equation.params["fill_value"])
        return jnp.moveaxis(rows, range(len(outer), rows.ndim), numbers.offset_dims)

    table, row, inside = graph.call(locate, x, indices)
    name, shape = graph.node("Gather", [graph.stored(table), graph.stored(row)]), (*outer, *inner)
    return graph.call(arrange, Value(name, shape, x.dtype, tuple(range(len(shape)))), inside)


RULES: dict[str, Rule] = {
    **dict.fromkeys((*_OPERATORS, *_TESTS, *_LOGIC), _operator),
    **dict.fromkeys(_FORMULAS, _formula),
    **dict.fromkeys(("reduce_max", "reduce_min", "reduce_prod", "reduce_sum"), reduce),
    **dict.fromkeys(("argmax", "argmin"), _arg_extreme),
    **dict.fromkeys(("copy", "copy_p", "name", "stop_gradient"), lambda graph, equation, x: x),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "convert_element_type": lambda graph, equation, x: graph.cast(x, equation.params["new_dtype"]),
    "gather": _gather,
    "integer_pow": _integer_pow,
    "pad": _pad,
    "rem": lambda graph, equation, a, b: graph.elementwise("Mod", a, b, attributes={"fmod": 1}),
    "reshape": reshape,
    "rev": _reverse,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda graph, equation, x: graph.reshape(x, shape_of(equation)),
    "stack": _stack,
    "tile": _tile,
    "top_k": _top_k,
    "transpose": lambda graph, equation, x: x.transpose(equation.params["permutation"]),
    "unstack": _unstack,
}
