"""Matrix products: one kernel for a few rows, and one on tensor cores for the rest."""

from typing import NamedTuple

import triton
import triton.language as tl

from sonant.backends.cuda.kernels.common import (
    Feed,
    Function,
    Norm,
    Rows,
    View,
    activate,
    halves,
    live_rows,
    moments,
    narrow_range,
    norm_weights,
    normalize,
    owner,
    read,
    read_or,
    release,
    take_turn,
    vector_or,
    wait,
    write,
    write_feed,
)


class Weight(NamedTuple):
    """[outputs, depth] floats, or words of unsigned levels with a scale for every 32.

    The rows of a `gated` weight alternate between its two halves. In bf16x3, `rest` holds what
    `data` left over.
    """

    data: tl.tensor
    scales: tl.tensor
    rest: tl.tensor
    outputs: int
    depth: int
    bits: tl.constexpr
    gated: tl.constexpr


class Operand(NamedTuple):
    """Rows in the weight's float type. Taps are `width` long and `skip` elements apart."""

    data: tl.tensor
    stride: int
    gap: int | None
    width: int | None
    skip: int | None


@triton.jit
def _load_weights(
    weight: Weight, output: tl.tensor, first: tl.tensor, BLOCK: tl.constexpr, LIMIT: tl.constexpr
) -> tl.tensor:
    """`BLOCK` inputs as stored, and their scales or rest. Those past any `LIMIT` are 0."""
    packed: tl.constexpr = 1 if weight.scales is None else 32 // weight.bits
    word = (
        tl.arange(0, BLOCK // packed)[None, :] if LIMIT is None else narrow_range(BLOCK // packed)
    )
    mask = None if LIMIT is None else word < LIMIT // packed
    other: tl.constexpr = None if LIMIT is None else 0
    start = tl.minimum(output, weight.outputs - 1)[:, None] * weight.depth + first
    if weight.scales is None:
        stored = tl.load(weight.data + start + word, mask, other)
        scales = stored if weight.rest is None else tl.load(weight.rest + start + word, mask, other)
    else:
        block = start // 32
        stored = tl.load(weight.data + block * weight.bits + word, mask, other)
        scales = tl.load(weight.scales + block + word // weight.bits, mask, other)
    return stored, scales


@triton.jit
def _widen(weight: Weight, stored: tl.tensor, scales: tl.tensor) -> tl.tensor:
    if weight.scales is not None:
        packed: tl.constexpr = 32 // weight.bits
        middle: tl.constexpr = 8 if packed == 8 else 128
        shifts = tl.arange(0, packed)[None, None, :] * weight.bits
        levels = (stored[:, :, None] >> shifts) & (2 * middle - 1)
        # Placing a level in the mantissa of 2^23 is much faster than converting it.
        floats = (levels | 0x4B000000).to(tl.float32, bitcast=True)
        floats = (floats - (2.0**23 + middle)) * scales.to(tl.float32)[:, :, None]
        stored = tl.reshape(floats, (stored.shape[0], stored.shape[1] * packed))
    elif weight.rest is not None:
        stored = stored.to(tl.float32) + scales.to(tl.float32)
    return stored


@triton.jit
def _activate_outputs(y: tl.tensor, weight: Weight, function: Function) -> tl.tensor:
    if weight.gated:
        gate, value = tl.split(tl.reshape(y, (y.shape[0], y.shape[1] // 2, 2)))
        y = activate(gate, function, None, None) * value
    else:
        y = activate(y, function, None, None)
    return y


@triton.jit
def _output_columns(weight: Weight, first: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    each: tl.constexpr = 2 if weight.gated else 1
    return first // each + tl.arange(0, BLOCK // each)[None, :], weight.outputs // each


@triton.jit
def vector_product(
    x: View,
    norm: Norm,
    before: Function,
    weight: Weight,
    bias: tl.tensor,
    function: Function,
    gate: View,
    add: View,
    out: View,
    ROWS: tl.constexpr,
    INPUTS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A whole Linear op. Its weights are in registers by the time its input is ready."""
    release(EARLY)
    output = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    stored, scales = _load_weights(weight, output, 0, BLOCK_K, (INPUTS + 31) // 32 * 32)
    k = tl.arange(0, BLOCK_K)[None, :]
    gains = norm_weights(norm, k, INPUTS)
    biases = vector_or(bias, output[None, :], weight.outputs, -0.0)
    column, width = _output_columns(weight, tl.program_id(0) * BLOCK_N, BLOCK_N)
    wait(EARLY)
    tile = _widen(weight, stored, scales).to(tl.float32)
    # Every load comes before the first sum, whose barriers would hold later ones back.
    loaded: tl.tuple = ()
    for row in tl.static_range(ROWS):
        factor = read_or(gate, row, column, column < width, 1)
        term = read_or(add, row, column, column < width, -0.0)
        loaded += ((read(x, row, k, k < INPUTS), factor, term),)
    for row in tl.static_range(ROWS):
        v, factor, term = loaded[row]
        if norm.kind == "rms" and norm.bias is None and before.name is None:
            # Scaling afterwards lets the two sums run side by side.
            y = tl.sum(tile * (v * gains[0]), 1)[None, :] * moments(v, norm, k, INPUTS)[1]
        else:
            v = activate(normalize(v, norm, gains, k, INPUTS), before, k, INPUTS)
            y = tl.sum(tile * v, 1)[None, :]
        y = _activate_outputs(y + biases, weight, function)
        write(out, row, column, column < width, y * factor + term)


@triton.jit
def _multiply(
    y: tl.tensor,
    inputs: tl.tensor,
    weight: Weight,
    first_output: tl.tensor,
    k: tl.tensor,
    BLOCK_N: tl.constexpr,
    FLOATS: tl.constexpr,
) -> tl.tensor:
    a, output = inputs[0], first_output + tl.arange(0, BLOCK_N)
    stored, second = _load_weights(weight, output, k, a.shape[1], None)
    if weight.rest is not None:
        y = tl.dot(a, tl.trans(second), tl.dot(inputs[1], tl.trans(stored), y))
        y = tl.dot(a, tl.trans(stored), y)
    elif BLOCK_N == 1:
        # Tensor cores would idle, and plain loads find neighbouring taps in L1.
        y += a.to(tl.float32) * _widen(weight, stored, second).to(tl.float32)
    else:
        b = _widen(weight, stored, second).to(a.dtype)
        y = tl.dot(a, tl.trans(b), y, input_precision=FLOATS)
    return y


@triton.jit
def tile_product(
    x: Operand,
    rows: Rows,
    weight: Weight,
    bias: tl.tensor,
    function: Function,
    gate: View,
    add: View,
    out: View,
    feed: Feed,
    next_function: Function,
    plane: int,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    AND_A_HALF: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FLOATS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A product or a convolution.

    It gives add + gate * function(y + bias), and feeds the next product if that has no norm.
    The grid's second axis splits the depth, and then the partial sums land `plane` rows apart.
    Tiles are powers of two, so a width of 96 or 192 takes one `AND_A_HALF`.
    """
    span: tl.constexpr = BLOCK_N + AND_A_HALF * BLOCK_N // 2
    across = tl.cdiv(weight.outputs, span)
    first_row, first = tl.program_id(0) // across * BLOCK_M, tl.program_id(0) % across * span
    blocks = weight.depth // BLOCK_K // tl.num_programs(1)
    first_block = tl.program_id(1) * blocks
    live = live_rows(rows)
    if first_row >= live:
        return
    row, depth = first_row + tl.arange(0, BLOCK_M)[:, None], tl.arange(0, BLOCK_K)[None, :]
    offset = row * x.stride
    if x.gap is not None:
        offset += owner(rows, row, live) * x.gap
    take_turn(EARLY)

    y = tl.zeros((BLOCK_M, BLOCK_K if BLOCK_N == 1 else BLOCK_N), tl.float32)
    if AND_A_HALF:
        half = tl.zeros((BLOCK_M, BLOCK_N // 2), tl.float32)
    for block in range(first_block, first_block + blocks):
        k = block * BLOCK_K
        start = x.data + offset + (k if x.skip is None else k + k // x.width * x.skip)
        if weight.rest is None:
            inputs: tl.tuple = (tl.load(start + depth, row < live, 0),)
        else:
            high, low = halves(start, depth)
            inputs = (tl.load(high, row < live, 0.0), tl.load(low, row < live, 0.0))
        y = _multiply(y, inputs, weight, first, k, BLOCK_N, FLOATS)
        if AND_A_HALF:
            half = _multiply(half, inputs, weight, first + BLOCK_N, k, BLOCK_N // 2, FLOATS)
    if BLOCK_N == 1:
        y = tl.sum(y, 1, keep_dims=True)

    for part in tl.static_range(1 + AND_A_HALF):
        if part:
            y, first = half, first + BLOCK_N
        column, width = _output_columns(weight, first, y.shape[1])
        mask = (row < live) & (column < width)
        y += vector_or(bias, first + tl.arange(0, y.shape[1])[None, :], weight.outputs, -0.0)
        y = _activate_outputs(y, weight, function)
        y *= read_or(gate, row, column, mask, 1)
        y += read_or(add, row, column, mask, -0.0)
        write(out, row + tl.program_id(1) * plane, column, mask, y)
        if feed.data is not None:
            write_feed(feed, rows, row, column, live, activate(y, next_function, column, width))
