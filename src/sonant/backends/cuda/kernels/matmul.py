"""Matmuls and convolutions of many rows, on tensor cores.

Each gives add + request_add + gate * function(y + bias), where `request_add` has one row for each
request.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from sonant.backends.cuda.kernels.common import (
    Function,
    NextOperand,
    Rows,
    View,
    activate,
    live_rows,
    narrow,
    narrow_range,
    owner,
    read,
    read_or,
    vector_or,
    wait_then_release,
    write,
    write_operand,
)

# Converting integers is slow. But a byte in the low half of a bf16 is that many times 2^-133, so
# one multiply-add turns two such levels into (level - 128) / INT8_UNIT.
INT8_UNIT = 64
INT8_TO_BF16 = (
    "{{ .reg .b32 u, a, b; prmt.b32 u, {source}, 0, {bytes}; mov.b32 a, 0x7F007F00;"
    " mov.b32 b, 0xC000C000; fma.rn.bf16x2 {target}, u, a, b; }}"
)
LOW, HIGH = "0x4240", "0x4341"
LOW_BYTES, HIGH_BYTES = (
    tl.constexpr(INT8_TO_BF16.format(source="$1", bytes=half, target="$0")) for half in (LOW, HIGH)
)
COPY = tl.constexpr("mov.b32 $0, $1;")
_PREFETCH = tl.constexpr("prefetch.global.L2 [$1]; mov.b32 $0, 0;")


class Weight(NamedTuple):
    """[outputs, depth] floats, or words of unsigned levels. The rows of a `gated` weight alternate
    between its two halves.

    `scales` has one number for fp16, one for each output at 8 bits, and one for every 32 weights
    at 4 bits. At 8 bits, word i of each 16 holds inputs i and i + 16, which is the order in which
    tensor cores want them.
    """

    data: tl.tensor
    scales: tl.tensor
    outputs: int
    depth: int
    bits: tl.constexpr
    gated: tl.constexpr


class Operand(NamedTuple):
    """Rows in the type that tensor cores take. Taps are `width` long and `skip` elements apart."""

    data: tl.tensor
    stride: int
    gap: int | None
    width: int | None
    skip: int | None


@triton.jit
def load_weights(
    weight: Weight,
    output: tl.tensor,
    first: tl.tensor,
    BLOCK: tl.constexpr,
    LIMIT: tl.constexpr,
) -> tl.tuple:
    """`BLOCK` inputs as stored, and their block scales. Those past any `LIMIT` are 0."""
    packed: tl.constexpr = 8 if weight.bits == 4 else 2 if weight.bits == 8 else 1
    word = (
        tl.arange(0, BLOCK // packed)[None, :] if LIMIT is None else narrow_range(BLOCK // packed)
    )
    whole: tl.constexpr = LIMIT is None or LIMIT >= BLOCK
    mask = None if whole else word < LIMIT // packed
    other: tl.constexpr = None if whole else -0x7F80 if weight.bits == 8 else 0  # Levels of 128.
    start = tl.minimum(output, weight.outputs - 1)[:, None] * weight.depth + first
    words = weight.data + (start if packed == 1 else start // 32 * (32 // packed))
    stored = tl.load(words + word, mask, other)
    scales = stored
    if weight.bits == 4:
        scales = tl.load(weight.scales + start // 32 + word // 4, mask, other)
    return stored, scales


@triton.jit
def widen_int4(words: tl.tensor, scales: tl.tensor) -> tl.tensor:
    levels = (words[:, :, None] >> tl.arange(0, 8)[None, None, :] * 4) & 15
    floats = (levels | 0x4B000000).to(tl.float32, bitcast=True) - (2.0**23 + 8)
    return tl.reshape(
        floats * scales.to(tl.float32)[:, :, None], (words.shape[0], words.shape[1] * 8)
    )


@triton.jit
def int8_to_bf16(words: tl.tensor) -> tl.tensor:
    """In the order of their inputs, which only renames the tensor cores' registers."""
    low = tl.inline_asm_elementwise(LOW_BYTES, "=r,r", [words], tl.bfloat16, True, 2)
    high = tl.inline_asm_elementwise(HIGH_BYTES, "=r,r", [words], tl.bfloat16, True, 2)
    both = tl.reshape(tl.join(low, high), (words.shape[0], words.shape[1] // 16, 16, 2))
    return tl.reshape(tl.permute(both, (0, 1, 3, 2)), (words.shape[0], 2 * words.shape[1]))


@triton.jit
def output_scales(weight: Weight, output: tl.tensor) -> tl.tensor:
    if weight.bits == 8:
        scales = vector_or(weight.scales, output, weight.outputs, 1)
    elif weight.bits == 16 and weight.scales is not None:
        scales = tl.load(weight.scales)
    else:
        scales = 1.0
    return scales


@triton.jit
def activate_outputs(y: tl.tensor, weight: Weight, function: Function) -> tl.tensor:
    if weight.gated:
        gate, value = tl.split(tl.reshape(y, (y.shape[0], y.shape[1] // 2, 2)))
        y = activate(gate, function, None, None) * value
    else:
        y = activate(y, function, None, None)
    return y


@triton.jit
def output_columns(weight: Weight, first: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    each: tl.constexpr = 2 if weight.gated else 1
    return first // each + tl.arange(0, BLOCK // each)[None, :], weight.outputs // each


@triton.jit
def _accumulate(
    y: tl.tensor,
    a: tl.tensor,
    weight: Weight,
    first: tl.tensor,
    k: tl.tensor,
    FLOATS: tl.constexpr,
    SWAP: tl.constexpr,
) -> tl.tensor:
    """Adds inputs from `k` on to outputs from `first` on. With `SWAP`, `y` is transposed."""
    outputs: tl.constexpr = 1 if FLOATS == "fma" else y.shape[0] if SWAP else y.shape[1]
    b, scales = load_weights(weight, first + tl.arange(0, outputs), k, a.shape[1], None)
    if weight.bits == 4:
        b = widen_int4(b, scales)
    elif weight.bits == 8:
        b = int8_to_bf16(b)
    if FLOATS == "fma":
        y += a.to(tl.float32) * b.to(tl.float32)
    elif SWAP:
        y = tl.dot(b.to(a.dtype), tl.trans(a), y)
        if weight.bits < 16:
            # Using the sum makes Triton wait for it. Otherwise the next step would overwrite the
            # registers of widened weights while Hopper's tensor cores still read them.
            y = tl.inline_asm_elementwise(COPY, "=f,f", [y], tl.float32, False, 1)
    else:
        y = tl.dot(a, tl.trans(b.to(a.dtype)), y, input_precision=FLOATS)
    return y


@triton.jit
def _prefetch(weight: Weight, first: tl.tensor, BLOCK_N: tl.constexpr) -> None:
    """Asks L2 for the first four cache lines of each of this block's rows of weights."""
    row_bytes = weight.depth * weight.bits // 8
    share = row_bytes // tl.num_programs(1)
    output = tl.minimum(first + tl.arange(0, BLOCK_N), weight.outputs - 1)[:, None]
    byte = tl.program_id(1) * share + tl.minimum(128 * tl.arange(0, 4), share - 1)[None, :]
    lines = weight.data.to(tl.pointer_type(tl.int8)) + (output * row_bytes + byte)
    tl.inline_asm_elementwise(_PREFETCH, "=r,l", [lines], tl.int32, False, 1)


@triton.jit
def _row_starts(x: Operand, rows: Rows, row: tl.tensor, live: tl.tensor) -> tl.tensor:
    offset = row * x.stride
    if x.gap is not None:
        offset += owner(rows, row, live) * x.gap
    return offset


@triton.jit
def _multiply_tile(
    x: Operand,
    starts: tl.tensor,
    mask: tl.tensor,
    weight: Weight,
    first: tl.tensor,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FLOATS: tl.constexpr,
    SWAP: tl.constexpr,
) -> tl.tuple:
    """This block's share of the depth. Tensors are powers of two, so a `BLOCK_N` such as 96 comes
    as two tiles."""
    height: tl.constexpr = starts.shape[0]
    width: tl.constexpr = BLOCK_N // 3 * 2 if BLOCK_N % 3 == 0 else BLOCK_N
    if SWAP:
        y = tl.zeros((width, height), tl.float32)
    else:
        y = tl.zeros((height, BLOCK_K if FLOATS == "fma" else width), tl.float32)
    if width < BLOCK_N:
        rest = tl.zeros((height, width // 2), tl.float32)
    # Forming these inside the loop would change their layout there, at a barrier each time.
    inputs = x.data + (starts + tl.arange(0, BLOCK_K)[None, :])
    blocks = weight.depth // BLOCK_K // tl.num_programs(1)
    # A path round the loop would make ptxas wait for each of Hopper's matmuls before the next.
    tl.assume(blocks > 0)
    for block in range(blocks):
        k = (tl.program_id(1) * blocks + block) * BLOCK_K
        a = tl.load(inputs + (k if x.skip is None else k + k // x.width * x.skip), mask, 0)
        y = _accumulate(y, a, weight, first, k, FLOATS, SWAP)
        if width < BLOCK_N:
            rest = _accumulate(rest, a, weight, first + width, k, FLOATS, False)
    if SWAP:
        y = tl.trans(y)
    elif FLOATS == "fma":
        y = tl.sum(y, 1, keep_dims=True)
    return (y, rest) if width < BLOCK_N else (y,)


@triton.jit
def _activate_tile(
    y: tl.tensor, weight: Weight, bias: tl.tensor, function: Function, first: tl.tensor
) -> tl.tensor:
    output = first + tl.arange(0, y.shape[1])[None, :]
    return activate_outputs(y + vector_or(bias, output, weight.outputs, -0.0), weight, function)


@triton.jit(do_not_specialize=["group"])
def matmul(
    x: Operand,
    rows: Rows,
    weight: Weight,
    bias: tl.tensor,
    function: Function,
    gate: View,
    add: View,
    request_add: View,
    out: View,
    operand: NextOperand,
    next_function: Function,
    plane: int,
    group: int,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FLOATS: tl.constexpr,
    SWAP: tl.constexpr,
    PREFETCH: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A matmul or a convolution, which also writes the next one's operand if that has no norm.

    Each `group` of row tiles runs together, and so reads the weights from memory once. The grid's
    second axis splits the depth, and then the partial sums land `plane` rows apart. Hopper's tensor
    cores take only their first operand from registers, so weights that need widening `SWAP` to it.
    """
    block, across = tl.program_id(0), tl.cdiv(weight.outputs, BLOCK_N)
    first_row = (block // (group * across) * group + block % group) * BLOCK_M
    first = block // group % across * BLOCK_N
    live = live_rows(rows)
    if first_row >= live:
        return
    row = first_row + tl.arange(0, BLOCK_M)[:, None]
    starts = _row_starts(x, rows, row, live)
    if PREFETCH and first_row == 0:
        _prefetch(weight, first, BLOCK_N)
    scales = output_scales(
        weight, first + tl.arange(0, BLOCK_N if weight.bits == 8 else 1)[None, :]
    )
    wait_then_release(EARLY)
    tiles = _multiply_tile(x, starts, row < live, weight, first, BLOCK_N, BLOCK_K, FLOATS, SWAP)
    for i in tl.static_range(len(tiles)):
        column, width = output_columns(weight, first, tiles[i].shape[1])
        mask = (row < live) & (column < width)
        y = _activate_tile(tiles[i] * scales, weight, bias, function, first)
        y *= read_or(gate, row, column, mask, 1)
        y += read_or(add, row, column, mask, -0.0)
        y += read_or(request_add, row // rows.each, column, mask, -0.0)
        write(out, row + tl.program_id(1) * plane, column, mask, y)
        if operand.data is not None:
            y = activate(y, next_function, column, width)
            write_operand(operand, rows, row, column, live, y)
        first += tiles[i].shape[1]


@triton.jit
def residual_unit(
    x: Operand,
    rows: Rows,
    weight: Weight,
    bias: tl.tensor,
    function: Function,
    between: Function,
    pointwise: Weight,
    pointwise_bias: tl.tensor,
    add: View,
    out: View,
    operand: NextOperand,
    next_function: Function,
    BLOCK_M: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A narrow convolution and the pointwise one after it. A block holds all the `HIDDEN` channels
    of its rows, so they never leave its registers."""
    live = live_rows(rows)
    if tl.program_id(0) * BLOCK_M >= live:
        return
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    starts = _row_starts(x, rows, row, live)
    scale, pointwise_scale = tl.load(weight.scales), tl.load(pointwise.scales)
    wait_then_release(EARLY)
    tiles = _multiply_tile(x, starts, row < live, weight, 0, HIDDEN, BLOCK_K, None, False)
    hidden: tl.tuple = ()
    for i in tl.static_range(len(tiles)):
        h = _activate_tile(tiles[i] * scale, weight, bias, function, i * tiles[0].shape[1])
        h = activate(h, between, i * tiles[0].shape[1] + tl.arange(0, h.shape[1])[None, :], HIDDEN)
        hidden += (narrow(h, x.data.dtype.element_ty),)
    for first in tl.range(0, pointwise.outputs, BLOCK_N, num_stages=2):
        column = first + tl.arange(0, BLOCK_N)[None, :]
        residual = read(add, row, column, row < live)
        y = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for i in tl.static_range(len(hidden)):
            y = _accumulate(y, hidden[i], pointwise, first, i * hidden[0].shape[1], None, False)
        y *= pointwise_scale
        y += vector_or(pointwise_bias, column, pointwise.outputs, -0.0) + residual
        write(out, row, column, row < live, y)
        if operand.data is not None:
            y = activate(y, next_function, column, pointwise.outputs)
            write_operand(operand, rows, row, column, live, y)
