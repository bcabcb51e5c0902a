# Triton gives annotations its own meaning, and builds tuples as it compiles.
# mypy: disable-error-code="no-untyped-def, assignment, misc"
"""DCNv4's Triton kernels.

A *row* is one group of one output pixel. Its position and weights are 1-D tensors, broadcast over its channels
only where they are used. A tap's 2x2 cells are moved into the map and weighted by their distance from the
tap, so loads need no mask and no offset can reach other memory.
"""

import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax import Array

from uavjax.kernels import cuda
from uavjax.kernels.deformable import Deformable

TILE = tl.constexpr(8)  # A side of the square of output pixels that scatters into one window.
WINDOW = tl.constexpr(16)
MARGIN = tl.constexpr(4)  # From the window's edge to the tile's.


@dataclass(frozen=True)
class Plan:
    """What a kernel is compiled for."""

    images: int
    height: int
    width: int
    out_height: int
    out_width: int
    groups: int
    channels: int  # in a group
    entries: int  # of offset_mask, for a pixel
    size: int
    stride: int
    dilation: int
    padding: int
    scale: float
    int64: bool
    # A program's share.
    block_height: int
    block_width: int
    block_groups: int
    block_channels: int
    block_entries: int


def forward(op: Deformable, value: Array, offset_mask: Array) -> Array:
    plan, grid = _plan(op, value, offset_mask)
    result = jax.ShapeDtypeStruct(op.result_shape(value.shape, offset_mask.shape), value.dtype)
    return cuda.launch(dcnv4_forward, (value, offset_mask), result, plan, grid=grid, warps=8)


def backward(op: Deformable, value: Array, offset_mask: Array, cotangent: Array) -> tuple[Array, Array]:
    plan, grid = _plan(op, value, offset_mask)
    result = jax.ShapeDtypeStruct(offset_mask.shape, offset_mask.dtype)
    d_offset_mask = cuda.launch(
        dcnv4_offset_gradient, (value, offset_mask, cotangent), result, plan, grid=grid, warps=8
    )

    # The window pays where tensor cores take the dtype as it is, and the undeformed taps fall well inside it.
    if value.dtype.itemsize == 2 and op.stride == 1 and abs(op.offset_scale) * op.padding < MARGIN.value:
        kernel, warps, plan = dcnv4_value_gradient_by_window, 4, replace(plan, block_channels=16)
        tiles = triton.cdiv(plan.out_height, TILE.value) * triton.cdiv(plan.out_width, TILE.value)
        grid = (plan.images * tiles * plan.groups,)
    else:
        kernel, warps = dcnv4_value_gradient, 8
    result = jax.ShapeDtypeStruct(value.shape, jnp.float32)
    d_value = cuda.launch(kernel, (offset_mask, cotangent), result, plan, grid=grid, warps=warps, accumulates=True)
    return d_value.astype(value.dtype), d_offset_mask


def _plan(op: Deformable, value: Array, offset_mask: Array) -> tuple[Plan, tuple[int]]:
    """The plan, and the grid of the kernels that go by rows."""
    images, height, width, channels = value.shape
    _, out_height, out_width, entries = offset_mask.shape
    block_channels = triton.next_power_of_2(channels // op.groups)
    # Each of 256 threads takes 16 bytes of a row, or one channel where rows are not aligned for more.
    vector = math.gcd(channels // op.groups, 16 // value.dtype.itemsize)
    # The rows' offset gradients must fit in registers too.
    block_entries = triton.next_power_of_2(3 * op.taps)
    block_rows = max(1, min(256 * vector // block_channels, 256 * 32 // block_entries))
    # As many neighbouring groups as share a 128-byte cache line.
    block_groups = math.gcd(op.groups, max(1, 128 // (block_channels * value.dtype.itemsize)), block_rows)
    # A patch of pixels, not a line of them, so that they read the same cells.
    block_height = min(8, block_rows // block_groups)
    plan = Plan(
        images=images,
        height=height,
        width=width,
        out_height=out_height,
        out_width=out_width,
        groups=op.groups,
        channels=channels // op.groups,
        entries=entries,
        size=op.kernel_size,
        stride=op.stride,
        dilation=op.dilation,
        padding=op.padding,
        scale=op.offset_scale,
        int64=cuda.needs_int64(value.size, offset_mask.size),
        block_height=block_height,
        block_width=block_rows // block_groups // block_height,
        block_groups=block_groups,
        block_channels=block_channels,
        block_entries=block_entries,
    )
    blocks = triton.cdiv(images * out_height, plan.block_height) * triton.cdiv(out_width, plan.block_width)
    return plan, (blocks * op.groups // block_groups,)


@triton.jit
def _program(plan: tl.constexpr):
    return tl.program_id(0).to(tl.int64 if plan.int64 else tl.int32)


@triton.jit
def _rows(plan: tl.constexpr):
    """This program's rows: each one's line among those of all images, its x and group, and whether it exists."""
    program, row = _program(plan), tl.arange(0, plan.block_height * plan.block_width * plan.block_groups)
    shares: tl.constexpr = plan.groups // plan.block_groups
    across: tl.constexpr = (plan.out_width + plan.block_width - 1) // plan.block_width
    line = program // (shares * across) * plan.block_height + row // (plan.block_groups * plan.block_width)
    x = program // shares % across * plan.block_width + row // plan.block_groups % plan.block_width
    group = program % shares * plan.block_groups + row % plan.block_groups
    return line, x, group, (line < plan.images * plan.out_height) & (x < plan.out_width)


@triton.jit
def _in_entries(line, x, group, plan: tl.constexpr):
    return (line * plan.out_width + x) * plan.entries + group * 3 * plan.size * plan.size


@triton.jit
def _starts(line, x, group, plan: tl.constexpr):
    """A row's y and x, and where it starts in offset_mask, the result and the value. One off the map is moved on."""
    line, x = tl.minimum(line, plan.images * plan.out_height - 1), tl.minimum(x, plan.out_width - 1)
    image, y = line // plan.out_height, line % plan.out_height
    in_result = ((line * plan.out_width + x) * plan.groups + group) * plan.channels
    cell = (image * plan.height + y * plan.stride) * plan.width + x * plan.stride
    return y, x, _in_entries(line, x, group, plan), in_result, (cell * plan.groups + group) * plan.channels


@triton.jit
def _read_tap(entries, tap, plan: tl.constexpr):
    """A tap's position from its pixel, y first, and its weight."""
    dx = tl.load(entries + 2 * tap).to(tl.float32) + (tap // plan.size * plan.dilation - plan.padding)
    dy = tl.load(entries + 2 * tap + 1).to(tl.float32) + (tap % plan.size * plan.dilation - plan.padding)
    return dy * plan.scale, dx * plan.scale, tl.load(entries + 2 * plan.size * plan.size + tap).to(tl.float32)


@triton.jit
def _locate(y, x, dy, dx, plan: tl.constexpr):
    """Whether a tap counts, how far its first cell is from its row in the value, and how far the tap is past that."""
    y, x = (y * plan.stride).to(tl.float32), (x * plan.stride).to(tl.float32)
    live = (dy > -1 - y) & (dy < plan.height - y) & (dx > -1 - x) & (dx < plan.width - x)
    dy, dx = tl.where(live, dy, 0.0), tl.where(live, dx, 0.0)
    top = tl.maximum(tl.minimum(tl.floor(dy), plan.height - 2 - y), -y)
    left = tl.maximum(tl.minimum(tl.floor(dx), plan.width - 2 - x), -x)
    index: tl.constexpr = tl.int64 if plan.int64 else tl.int32
    return live, (top.to(index) * plan.width + left.to(index)) * (plan.groups * plan.channels), dy - top, dx - left


@triton.jit
def _corner(cells, i: tl.constexpr, plan: tl.constexpr):
    """Move pointers from a tap's first cell to its i-th. A map one pixel high or wide has no second line."""
    return cells + (i // 2 * (plan.height > 1) * plan.width + i % 2 * (plan.width > 1)) * plan.groups * plan.channels


@triton.jit
def _hat(distance):
    return tl.clamp(1 - tl.abs(distance), 0.0, 1.0)


@triton.jit
def _shares(past, side: tl.constexpr):
    """Along one axis, the bilinear weights of two cells, for a tap between -1 and 2 past the first."""
    return _hat(past), _hat(past - 1) * (1.0 if side > 1 else 0.0)


@triton.jit
def _slopes(past, side: tl.constexpr):
    """The right-hand derivatives of `_shares`."""
    first = tl.where(past < 0, 1.0, tl.where(past < 1, -1.0, 0.0))
    second = tl.where(past < 0, 0.0, tl.where(past < 1, 1.0, -1.0))
    return first, second * (1.0 if side > 1 else 0.0)


@triton.jit
def _load(pointers, channel, plan: tl.constexpr):
    """Zero past the group's width."""
    if plan.channels % plan.block_channels == 0:
        return tl.load(pointers)
    else:
        return tl.load(pointers, channel < plan.channels, 0.0)


@triton.jit
def dcnv4_forward(value, offset_mask, result, plan: tl.constexpr):
    line, column, group, real = _rows(plan)
    y, x, in_entries, in_result, in_value = _starts(line, column, group, plan)
    channel = tl.arange(0, plan.block_channels)[None, :]
    dtype: tl.constexpr = value.dtype.element_ty
    total = tl.zeros((real.numel, channel.numel), tl.float32)
    for tap in tl.range(plan.size * plan.size, loop_unroll_factor=min(9, plan.size * plan.size)):
        dy, dx, weight = _read_tap(offset_mask + in_entries, tap, plan)
        live, distance, fy, fx = _locate(y, x, dy, dx, plan)
        cells = value + (in_value[:, None] + channel) + distance[:, None]
        wy, wx = _shares(fy, plan.height), _shares(fx, plan.width)
        # Four values blend in their own dtype, two half-precision channels an instruction. The sum is float32.
        # Without the explicit fma, LLVM pairs up taps instead of channels and spends the gain on shuffling them.
        sample = (wy[0] * wx[0]).to(dtype)[:, None] * _load(cells, channel, plan)
        for i in tl.static_range(1, 4):
            share = (wy[i // 2] * wx[i % 2]).to(dtype)[:, None]
            sample = tl.fma(share, _load(_corner(cells, i, plan), channel, plan), sample)
        total = tl.fma(tl.where(live, weight, 0.0)[:, None], sample.to(tl.float32), total)
    tl.store(result + in_result[:, None] + channel, total, real[:, None] & (channel < plan.channels))


@triton.jit
def dcnv4_offset_gradient(value, offset_mask, cotangent, result, plan: tl.constexpr):
    line, column, group, real = _rows(plan)
    y, x, in_entries, in_result, in_value = _starts(line, column, group, plan)
    channel, entry = tl.arange(0, plan.block_channels)[None, :], tl.arange(0, plan.block_entries)[None, :]
    taps: tl.constexpr = plan.size * plan.size
    upstream = _load(cotangent + in_result[:, None] + channel, channel, plan).to(tl.float32)
    # Gathered here and stored together: 27 scattered two-byte stores a row would cost more than the arithmetic.
    gradient = tl.zeros((real.numel, entry.numel), tl.float32)
    for tap in tl.range(taps, loop_unroll_factor=min(9, taps)):
        dy, dx, weight = _read_tap(offset_mask + in_entries, tap, plan)
        live, distance, fy, fx = _locate(y, x, dy, dx, plan)
        cells = value + (in_value[:, None] + channel) + distance[:, None]
        dots = ()
        for i in tl.static_range(4):
            dots += (tl.sum(_load(_corner(cells, i, plan), channel, plan).to(tl.float32) * upstream, 1),)
        wy, wx = _shares(fy, plan.height), _shares(fx, plan.width)
        sy, sx = _slopes(fy, plan.height), _slopes(fx, plan.width)
        top, bottom = wx[0] * dots[0] + wx[1] * dots[1], wx[0] * dots[2] + wx[1] * dots[3]
        left, right = wy[0] * dots[0] + wy[1] * dots[2], wy[0] * dots[1] + wy[1] * dots[3]
        weight = tl.where(live, weight * plan.scale, 0.0)
        d_weight = tl.where(live, wy[0] * top + wy[1] * bottom, 0.0)
        gradient = tl.where(entry == 2 * tap, (weight * (sx[0] * left + sx[1] * right))[:, None], gradient)
        gradient = tl.where(entry == 2 * tap + 1, (weight * (sy[0] * top + sy[1] * bottom))[:, None], gradient)
        gradient = tl.where(entry == 2 * taps + tap, d_weight[:, None], gradient)
    # The unclamped address takes far less arithmetic for each of the many rows that a thread stores.
    entries = result + _in_entries(line, column, group, plan)
    tl.store(entries[:, None] + entry, gradient, real[:, None] & (entry < 3 * taps))
    for unused in range(plan.entries - 3 * taps * plan.groups):
        tl.store(entries + 3 * taps + unused, 0.0, real & (group == plan.groups - 1))


@triton.jit
def _scatter(rows, channel, upstream, wanted, y, x, dy, dx, weight, plan: tl.constexpr):
    """Add one tap's gradient to its four cells."""
    live, distance, fy, fx = _locate(y, x, dy, dx, plan)
    wy, wx = _shares(fy, plan.height), _shares(fx, plan.width)
    cells, weight = rows[:, None] + channel + distance[:, None], tl.where(live & wanted, weight, 0.0)
    for i in tl.static_range(4):
        share = (weight * wy[i // 2] * wx[i % 2])[:, None]
        mask = (share != 0) & (channel < plan.channels)
        tl.atomic_add(_corner(cells, i, plan), share * upstream, mask, sem="relaxed")


@triton.jit
def dcnv4_value_gradient(offset_mask, cotangent, result, plan: tl.constexpr):
    line, column, group, real = _rows(plan)
    y, x, in_entries, in_result, in_value = _starts(line, column, group, plan)
    channel = tl.arange(0, plan.block_channels)[None, :]
    upstream = _load(cotangent + in_result[:, None] + channel, channel, plan).to(tl.float32)
    for tap in range(plan.size * plan.size):
        dy, dx, weight = _read_tap(offset_mask + in_entries, tap, plan)
        _scatter(result + in_value, channel, upstream, real, y, x, dy, dx, weight, plan)


@triton.jit
def _in_window(pixel, dy, dx):
    """A tap's position in the window of its pixel's tile, and whether all its cells are inside."""
    v, u = dy + (pixel // TILE + MARGIN), dx + (pixel % TILE + MARGIN)
    return v, u, (v >= 0) & (v <= WINDOW - 1) & (u >= 0) & (u <= WINDOW - 1)


@triton.jit
def dcnv4_value_gradient_by_window(offset_mask, cotangent, result, plan: tl.constexpr):
    """Sum a tile's gradients in a window around it by a matrix product, which cuts the atomic additions ninefold."""
    program = _program(plan)
    across: tl.constexpr = (plan.out_width + TILE - 1) // TILE
    down: tl.constexpr = (plan.out_height + TILE - 1) // TILE
    group, tile = program % plan.groups, program // plan.groups
    image, top, left = tile // (across * down), tile // across % down * TILE, tile % across * TILE
    pixel = tl.arange(0, TILE * TILE)
    y, x = top + pixel // TILE, left + pixel % TILE
    real = (y < plan.out_height) & (x < plan.out_width)
    y = tl.minimum(y, plan.out_height - 1)
    y, x, in_entries, in_result, in_value = _starts(image * plan.out_height + y, x, group, plan)

    # spread[v, u, p] is the share of pixel p's gradient that goes to the window's cell (v, u).
    dtype: tl.constexpr = cotangent.dtype.element_ty
    spread = tl.zeros((WINDOW, WINDOW, TILE * TILE), dtype)
    line = tl.arange(0, WINDOW).to(tl.float32)[:, None]
    all_near = tl.full((TILE * TILE,), True, tl.int1)
    for tap in tl.range(plan.size * plan.size, loop_unroll_factor=min(3, plan.size)):
        dy, dx, weight = _read_tap(offset_mask + in_entries, tap, plan)
        v, u, near = _in_window(pixel, dy, dx)
        all_near &= near
        by_y = _hat(line - tl.where(near, v, 0.0)[None, :]) * tl.where(real & near, weight, 0.0)[None, :]
        by_x = _hat(line - tl.where(near, u, 0.0)[None, :])
        spread = tl.fma(by_y.to(dtype)[:, None, :], by_x.to(dtype)[None, :, :], spread)
    spread = tl.reshape(spread, (WINDOW * WINDOW, TILE * TILE))

    cell = tl.arange(0, WINDOW * WINDOW)
    cell_y, cell_x = top - MARGIN + cell // WINDOW, left - MARGIN + cell % WINDOW
    in_map = (cell_y >= 0) & (cell_y < plan.height) & (cell_x >= 0) & (cell_x < plan.width)
    cells = (((image * plan.height + cell_y) * plan.width + cell_x) * plan.groups + group) * plan.channels
    for first in range(0, plan.channels, plan.block_channels):
        channel = first + tl.arange(0, plan.block_channels)[None, :]
        sums = tl.dot(spread, _load(cotangent + in_result[:, None] + channel, channel, plan))
        mask = (in_map & (tl.sum(tl.abs(sums), 1) != 0))[:, None] & (channel < plan.channels)
        tl.atomic_add(result + cells[:, None] + channel, sums, mask, sem="relaxed")

    if tl.max((real & ~all_near).to(tl.int32)) > 0:
        for first in range(0, plan.channels, plan.block_channels):
            channel = first + tl.arange(0, plan.block_channels)[None, :]
            upstream = _load(cotangent + in_result[:, None] + channel, channel, plan).to(tl.float32)
            for tap in range(plan.size * plan.size):
                dy, dx, weight = _read_tap(offset_mask + in_entries, tap, plan)
                _v, _u, near = _in_window(pixel, dy, dx)
                _scatter(result + in_value, channel, upstream, real & ~near, y, x, dy, dx, weight, plan)
