"""The records that kernels take, and the steps they share.

Whatever is absent is compiled away. Triton cannot compare a record with None, so an absent record
is one whose fields are None. Records never nest: Triton loses the inner one's constants in loops.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

# Tensor cores cut fp32 down to tf32. Adding this to the bits first makes that a rounding.
HALF_TF32 = tl.constexpr(1 << 12)
FAST_SINE = tl.constexpr("sin.approx.ftz.f32 $0, $1;")
WIDEN_BF16 = tl.constexpr("shl.b32 $0, $2, 16; and.b32 $1, $2, 0xFFFF0000;")


class View(NamedTuple):
    data: tl.tensor = None
    stride: int = 0


class Rows(NamedTuple):
    """A value's rows: `each` for every unit, which is a step if there are `owners`, else a request.

    Grids are sized for a bucket, so kernels read the true `count` of units and skip the rest.
    """

    count: tl.tensor
    each: int
    owners: tl.tensor  # the request of each step
    requests: tl.tensor  # slot, start, first step and steps of each request


class Norm(NamedTuple):
    kind: tl.constexpr = None
    eps: float | None = None
    gain: tl.tensor = None
    bias: tl.tensor = None


class Function(NamedTuple):
    name: tl.constexpr = None
    frequency: tl.tensor = None
    gain: tl.tensor = None


class NextOperand(NamedTuple):
    """Where the next matmul's input goes, with `gap` elements between requests for padding."""

    data: tl.tensor = None
    stride: int = 0
    gap: int | None = None
    tf32: tl.constexpr = None


@triton.jit
def release(EARLY: tl.constexpr) -> None:
    if EARLY:
        gdc_launch_dependents()


@triton.jit
def wait(EARLY: tl.constexpr) -> None:
    if EARLY:
        gdc_wait()


@triton.jit
def wait_then_release(EARLY: tl.constexpr) -> None:
    """Releasing any sooner would pile the next kernel's blocks on the few SMs that have room."""
    wait(EARLY)
    release(EARLY)


@triton.jit
def narrow_range(BLOCK: tl.constexpr) -> tl.tensor:
    """Four columns a thread for every type, so that bf16 and fp32 tiles meet in registers."""
    return tl.max_contiguous(tl.arange(0, BLOCK), min(BLOCK, 4))[None, :]


@triton.jit
def live_rows(rows: Rows) -> tl.tensor:
    return tl.load(rows.count) * rows.each


@triton.jit
def owner(rows: Rows, row: tl.tensor, live: tl.tensor) -> tl.tensor:
    unit = row // rows.each
    if rows.owners is not None:
        unit = tl.load(rows.owners + unit, row < live, 0)
    return unit


@triton.jit
def slot_of(rows: Rows, request: tl.tensor) -> tl.tensor:
    return tl.load(rows.requests + 4 * request).to(tl.int64)


@triton.jit
def start_of(rows: Rows, request: tl.tensor) -> tl.tensor:
    return tl.load(rows.requests + 4 * request + 1)


@triton.jit
def span_of(rows: Rows, request: tl.tensor) -> tl.tensor:
    """A request's first row and its count of rows, which is 0 if it only pads the bucket."""
    steps = tl.load(rows.requests + 4 * request + 3)
    first = request if rows.owners is None else tl.load(rows.requests + 4 * request + 2)
    units = tl.minimum(steps, 1) if rows.owners is None else steps
    return first * rows.each, units * rows.each


@triton.jit
def tile_indices(BLOCK_ROWS: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    return row[:, None], column[None, :]


@triton.jit
def read(view: View, row: tl.tensor, column: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(view.data + row * view.stride + column, mask, 0)


@triton.jit
def widen(x: tl.tensor) -> tl.tensor:
    """To fp32. Triton's own cast of bf16 takes half as many instructions again."""
    if x.dtype == tl.bfloat16:
        x = tl.inline_asm_elementwise(WIDEN_BF16, "=&r,=r,r", [x], tl.float32, True, 2)
    return x.to(tl.float32)


@triton.jit
def narrow(y: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """An overflow of fp16 becomes NaN, since an activation or a softmax could hide an infinity."""
    y = y.to(dtype)
    if dtype == tl.float16:
        y += y * 0
    return y


@triton.jit
def store(pointer: tl.tensor, y: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointer, narrow(y, pointer.dtype.element_ty), mask)


@triton.jit
def write(view: View, row: tl.tensor, column: tl.tensor, mask: tl.tensor, y: tl.tensor) -> None:
    if view.data is not None:
        store(view.data + row * view.stride + column, y, mask)


@triton.jit
def read_or(
    view: View, row: tl.tensor, column: tl.tensor, mask: tl.tensor, neutral: tl.constexpr
) -> tl.tensor:
    if view.data is None:
        values = tl.full((1, 1), neutral, tl.float32)
    else:
        values = read(view, row, column, mask).to(tl.float32)
    return values


@triton.jit
def vector_or(
    vector: tl.tensor, column: tl.tensor, size: tl.tensor, neutral: tl.constexpr
) -> tl.tensor:
    if vector is None:
        values = tl.full((1, 1), neutral, tl.float32)
    else:
        values = tl.load(vector + column, column < size, 0)
    return values


@triton.jit
def add_pairs(a: tl.tensor, b: tl.tensor, other_a: tl.tensor, other_b: tl.tensor) -> tl.tuple:
    return a + other_a, b + other_b


@triton.jit
def _half_turns(x: tl.tensor) -> tl.tensor:
    """x as turns * pi + rest. Pi comes in three parts, so that the first products are exact."""
    turns = tl.floor(x * 0.3183098861837907 + 0.5)
    rest = tl.fma(turns, -3.140625, x)
    rest = tl.fma(turns, -9.675025939941406e-4, rest)
    return turns, tl.fma(turns, -1.5099579909783765e-7, rest)


@triton.jit
def _near_sine(x: tl.tensor) -> tl.tensor:
    s = x * x
    tail = 1 / 120 + s * (-1 / 5040 + s * (1 / 362880 + s * (-1 / 39916800)))
    return x + x * s * (-1 / 6 + s * tail)


@triton.jit
def sine_and_cosine(x: tl.tensor) -> tl.tensor:
    """As exact as the library's, without its slow path for huge angles, which spills registers."""
    turns, rest = _half_turns(x)
    sign = 1 - 2 * (turns.to(tl.int32) & 1).to(tl.float32)
    return sign * _near_sine(rest), sign * _near_sine(1.5707963267948966 - tl.abs(rest))


@triton.jit
def fast_sine(x: tl.tensor) -> tl.tensor:
    """The hardware's own, whose error is far below that of rounding to 16 bits."""
    return tl.inline_asm_elementwise(FAST_SINE, "=f,f", [x], tl.float32, False, 1)


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def activate(x: tl.tensor, function: Function, column: tl.tensor, size: tl.tensor) -> tl.tensor:
    # Comparisons take the place of min and max, which would hide a NaN.
    if function.name is None:
        pass
    elif function.name == "snake":
        sine = _near_sine(_half_turns(x * vector_or(function.frequency, column, size, 0))[1])
        x += vector_or(function.gain, column, size, 0) * sine * sine
    elif function.name == "fast_snake":
        sine = fast_sine(x * vector_or(function.frequency, column, size, 0))
        x += vector_or(function.gain, column, size, 0) * sine * sine
    elif function.name == "relu":
        x = tl.where(x < 0, 0, x)
    elif function.name == "elu":
        x = tl.where(x > 0, x, tl.exp(x) - 1)
    elif function.name == "silu":
        x *= _sigmoid(x)
    elif function.name == "gelu":
        x *= 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
    elif function.name == "fast_gelu":
        s = tl.minimum(x * x, 49)
        x *= _sigmoid(x * (1.595015768 + s * (0.074011292 - s * 0.000703033578)))
    elif function.name == "gelu_tanh":
        x *= _sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif function.name == "sigmoid":
        x = _sigmoid(x)
    elif function.name == "tanh":
        x = 2 * _sigmoid(2 * x) - 1
    elif function.name == "exp":
        x = tl.exp(x)
    elif function.name == "sqrt":
        x = tl.sqrt(tl.where(x < 0, 0, x))
    elif function.name == "sin":
        x = sine_and_cosine(x)[0]
    elif function.name == "cos":
        x = sine_and_cosine(x)[1]
    else:
        tl.static_assert(function.name == "clamp", "no kernel has this activation")
        x = tl.where(x < -1, -1, tl.where(x > 1, 1, x))
    return x


@triton.jit
def norm_weights(norm: Norm, column: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Gain and bias, apart from `normalize` so that a kernel can load them before it waits."""
    return vector_or(norm.gain, column, size, 1), vector_or(norm.bias, column, size, -0.0)


@triton.jit
def moments(x: tl.tensor, norm: Norm, column: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Each row's mean and inverse spread. Columns past `size` must hold zeros."""
    mean = tl.zeros((1, 1), tl.float32)
    if norm.kind == "layer":
        mean = tl.sum(x, 1, keep_dims=True) / size
        x = tl.where(column < size, x - mean, 0)
    return mean, tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / size + norm.eps)


@triton.jit
def normalize(
    x: tl.tensor, norm: Norm, weights: tl.tensor, column: tl.tensor, size: tl.tensor
) -> tl.tensor:
    if norm.kind is not None:
        mean, scale = moments(x, norm, column, size)
        x = (x - mean) * scale * weights[0] + weights[1]
    return x


@triton.jit
def write_operand(
    operand: NextOperand,
    rows: Rows,
    row: tl.tensor,
    column: tl.tensor,
    live: tl.tensor,
    y: tl.tensor,
) -> None:
    offset = row * operand.stride
    if operand.gap is not None:
        offset += owner(rows, row, live) * operand.gap
    mask = (row < live) & (column < operand.stride)
    if operand.tf32:
        rounded = (y.to(tl.int32, bitcast=True) + HALF_TF32).to(tl.float32, bitcast=True)
        y = tl.where(y == y, rounded, y)  # The GPU's NaN would wrap round to zero.
    store(operand.data + offset + column, y, mask)
