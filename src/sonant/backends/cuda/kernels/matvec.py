"""A whole Linear op for a few rows, in one kernel.

With one stream, a frame is a chain of these, so what counts is the time from a kernel's input to
its result. Its weights are in registers by then, and it runs as few instructions as it can.
"""

import triton
import triton.language as tl

from sonant.backends.cuda.kernels.common import (
    Function,
    Norm,
    View,
    activate,
    add_pairs,
    norm_weights,
    read,
    read_or,
    release,
    vector_or,
    wait,
    widen,
    write,
)
from sonant.backends.cuda.kernels.matmul import (
    HIGH,
    INT8_TO_BF16,
    LOW,
    Weight,
    activate_outputs,
    int8_to_bf16,
    load_weights,
    output_columns,
    output_scales,
    widen_int4,
)

# These work on tensors that have one element for each thread, in the threads' order.
PACK_BF16 = tl.constexpr("cvt.rn.bf16x2.f32 $0, $2, $1;")
SHUFFLE = tl.constexpr("shfl.sync.bfly.b32 $0, $1, $2, 31, -1;")
_MMA = (
    "{{ .reg .b32 w0, w1; mov.b64 {{w0, w1}}, $6; {} "
    "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
    " {{$0, $1, $2, $3}}, {{$4, $4, $5, $5}}, {{w0, w1}}, {{$7, $8, $9, $10}}; }}"
)
MMA_BF16 = tl.constexpr(_MMA.format(""))
MMA_LOW_BYTES, MMA_HIGH_BYTES = (
    tl.constexpr(
        _MMA.format(
            "".join(INT8_TO_BF16.format(source=w, bytes=half, target=w) for w in ("w0", "w1"))
        )
    )
    for half in (LOW, HIGH)
)
_ZERO_LEVELS = tl.constexpr(int.from_bytes(bytes([128] * 8), signed=True))
_MMA_REGISTERS = tl.constexpr("=f,=f,=f,=f,r,r,l,f,f,f,f")


@triton.jit
def _inputs_of(
    PAIRED: tl.constexpr, chunk: tl.constexpr, k: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """The inputs at places `k` of a chunk. Two `PAIRED` chunks share words of 8-bit weights."""
    if PAIRED:
        k = chunk // 2 * 2 * BLOCK + chunk % 2 * 16 + k // 16 * 32 + k % 16
    else:
        k += chunk * BLOCK
    return k


@triton.jit
def _read_merged(
    x: View,
    row: tl.constexpr,
    PAIRED: tl.constexpr,
    chunk: tl.constexpr,
    INPUTS: tl.constexpr,
    PARTS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A chunk of a row that `attend_row` left in parts."""
    k = _inputs_of(PAIRED, chunk, tl.arange(0, BLOCK)[None, :], BLOCK)
    quad = _inputs_of(PAIRED, chunk, 4 * tl.arange(0, BLOCK // 4)[None, :], BLOCK)
    results: tl.tuple = ()
    logs: tl.tuple = ()
    for part in tl.static_range(PARTS):
        results += (read(x, row * PARTS + part, k, k < INPUTS),)
        logs += (read(x, row * PARTS + part, INPUTS + quad // HEAD_SIZE, quad < INPUTS),)
    highest = logs[0]
    for part in tl.static_range(1, PARTS):
        highest = tl.maximum(highest, logs[part])
    total, mass = tl.zeros((1, BLOCK // 4, 4), tl.float32), tl.zeros(highest.shape, tl.float32)
    for part in tl.static_range(PARTS):
        share = tl.exp(logs[part] - highest)
        total += tl.reshape(results[part], total.shape) * share[:, :, None]
        mass += share
    return tl.reshape(total * (1 / mass)[:, :, None], (1, BLOCK))


@triton.jit
def _total(chunks: tl.tuple, SQUARED: tl.constexpr) -> tl.tensor:
    total = chunks[0] * chunks[0] if SQUARED else chunks[0]
    for i in tl.static_range(1, len(chunks)):
        total += chunks[i] * chunks[i] if SQUARED else chunks[i]
    return total


@triton.jit
def _load_fragments(
    weight: Weight,
    first: tl.tensor,
    DEPTH: tl.constexpr,
    OUTPUTS: tl.constexpr,
    THREADS: tl.constexpr,
) -> tl.tuple:
    """For each output, eight bytes for each thread at a time."""
    words: tl.constexpr = DEPTH * weight.bits // 64
    zero: tl.constexpr = _ZERO_LEVELS if weight.bits == 8 else 0
    thread = tl.arange(0, THREADS)
    own = weight.data.to(tl.pointer_type(tl.int64)) + first * words + thread
    rows: tl.tuple = ()
    for output in tl.static_range(OUTPUTS):
        row: tl.tuple = ()
        for word in tl.static_range(0, words, THREADS):
            if word + THREADS <= words:
                row += (tl.load(own + (output * words + word)),)
            else:
                row += (tl.load(own + (output * words + word), word + thread < words, zero),)
        rows += (row,)
    return rows


@triton.jit
def _pack(chunk: tl.tensor) -> tl.tuple:
    even, odd = tl.split(tl.reshape(chunk, (chunk.shape[1] // 4, 2, 2)))
    a, c = tl.split(even)
    b, d = tl.split(odd)
    first = tl.inline_asm_elementwise(PACK_BF16, "=r,f,f", [a, b], tl.int32, True, 1)
    return first, tl.inline_asm_elementwise(PACK_BF16, "=r,f,f", [c, d], tl.int32, True, 1)


@triton.jit
def _fold(sums: tl.tuple, thread: tl.tensor, DISTANCE: tl.constexpr) -> tl.tuple:
    """Adds up lanes that are `DISTANCE` apart, and leaves each of the two half of the outputs."""
    half: tl.constexpr = len(sums) // 2
    upper, distance = thread & DISTANCE != 0, tl.full(thread.shape, DISTANCE, tl.int32)
    folded: tl.tuple = ()
    for i in tl.static_range(half):
        sent = tl.where(upper, sums[i], sums[half + i]), distance
        received = tl.inline_asm_elementwise(SHUFFLE, "=r,r,r", sent, tl.float32, False, 1)
        folded += (tl.where(upper, sums[half + i], sums[i]) + received,)
    return folded


@triton.jit
def _multiply_on_tensor_cores(weight: Weight, rows: tl.tuple, inputs: tl.tuple) -> tl.tensor:
    """[warps, outputs] of sums.

    Each lane gives a tensor core its four inputs as part of a row, and its four weights as the same
    part of a column. The products that belong together then land on the result's diagonal.
    """
    thread = tl.arange(0, inputs[0].shape[1] // 4)
    zero = tl.zeros(thread.shape, tl.float32)
    totals: tl.tuple = ()
    for _ in tl.static_range(len(rows)):
        totals += ((zero, zero, zero, zero),)
    for i in tl.static_range(len(inputs)):
        a = _pack(inputs[i])
        later: tl.tuple = ()
        for output in tl.static_range(len(rows)):
            y, b = totals[output], rows[output][i * weight.bits // 16]
            later += (
                tl.inline_asm_elementwise(
                    MMA_BF16 if weight.bits == 16 else MMA_HIGH_BYTES if i % 2 else MMA_LOW_BYTES,
                    _MMA_REGISTERS,
                    (a[0], a[1], b, y[0], y[1], y[2], y[3]),
                    (tl.float32, tl.float32, tl.float32, tl.float32),
                    False,
                    1,
                ),
            )
        totals = later
    diagonal, even = thread % 4 == thread % 32 // 8, thread % 8 < 4
    sums: tl.tuple = ()
    for output in tl.static_range(len(rows)):
        sums += (tl.where(diagonal, tl.where(even, totals[output][0], totals[output][1]), 0),)
    for step in tl.static_range(5):
        if len(sums) > 1:
            sums = _fold(sums, thread, 16 >> step)
    return tl.sum(tl.reshape(sums[0], (thread.shape[0] // 32, len(rows), 32 // len(rows))), 2)


@triton.jit
def _normalize(
    chunks: tl.tuple,
    ks: tl.tuple,
    norm: Norm,
    gains: tl.tuple,
    INPUTS: tl.constexpr,
    MMA: tl.constexpr,
) -> tl.tuple:
    quick: tl.constexpr = MMA and norm.kind == "layer"
    if quick:
        # One pass is exact enough for bf16, and has half the barriers.
        sums = _total(chunks, False), _total(chunks, True)
        mean, squares = tl.reduce(sums, 1, add_pairs, keep_dims=True)
        mean /= INPUTS
        variance = tl.abs(squares / INPUTS - mean * mean)
    elif norm.kind == "layer":
        mean = tl.sum(_total(chunks, False), 1, keep_dims=True) / INPUTS
    centred: tl.tuple = ()
    for i in tl.static_range(len(chunks)):
        centred += (
            tl.where(ks[i] < INPUTS, chunks[i] - mean, 0) if norm.kind == "layer" else chunks[i],
        )
    if not quick:
        variance = tl.sum(_total(centred, True), 1, keep_dims=True) / INPUTS
    scale = tl.rsqrt(variance + norm.eps)
    results: tl.tuple = ()
    for i in tl.static_range(len(chunks)):
        results += (centred[i] * scale * gains[i][0] + gains[i][1],)
    return results


@triton.jit
def _multiply_row(
    chunks: tl.tuple,
    ks: tl.tuple,
    norm: Norm,
    gains: tl.tuple,
    before: Function,
    weight: Weight,
    stored: tl.tuple,
    INPUTS: tl.constexpr,
    MMA: tl.constexpr,
) -> tl.tensor:
    # Scaling afterwards lets the norm's sum share the barriers of the others.
    late: tl.constexpr = MMA and norm.kind == "rms" and norm.bias is None and before.name is None
    if norm.kind is not None and not late:
        chunks = _normalize(chunks, ks, norm, gains, INPUTS, MMA)
    inputs: tl.tuple = ()
    for i in tl.static_range(len(chunks)):
        inputs += (chunks[i] * gains[i][0] if late else activate(chunks[i], before, ks[i], INPUTS),)
    if late:
        y = _multiply_on_tensor_cores(weight, stored, inputs)
        squares = tl.sum(tl.reshape(_total(chunks, True), (y.shape[0], 128)), 1, keep_dims=True)
        y, squares = tl.reduce((y, tl.broadcast_to(squares, y.shape)), 0, add_pairs)
        y *= tl.rsqrt(squares / INPUTS + norm.eps)
    elif MMA:
        y = tl.sum(_multiply_on_tensor_cores(weight, stored, inputs), 0)
    else:
        tile = stored[0]
        if weight.bits == 4:
            tile = widen_int4(tile, stored[1])
        elif weight.bits == 8:
            tile = int8_to_bf16(tile)
        y = tl.sum(widen(tile) * inputs[0], 1)
    return y[None, :]


@triton.jit
def matvec(
    x: View,
    norm: Norm,
    before: Function,
    weight: Weight,
    bias: tl.tensor,
    function: Function,
    gate: View,
    add: View,
    request_add: View,
    out: View,
    ROWS: tl.constexpr,
    ROWS_EACH: tl.constexpr,
    INPUTS: tl.constexpr,
    PARTS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    MMA: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """With `MMA`, a row is rounded to bf16 and taken in chunks of four inputs for each thread.
    Otherwise `BLOCK_K` covers it. With several `PARTS`, it is attention's unmerged result."""
    release(EARLY)
    depth: tl.constexpr = (INPUTS + 31) // 32 * 32
    paired: tl.constexpr = MMA and weight.bits == 8
    first = tl.program_id(0) * BLOCK_N
    if MMA:
        first = tl.minimum(first, weight.outputs - BLOCK_N)  # The last block may overlap another.
        stored = _load_fragments(weight, first, depth, BLOCK_N, BLOCK_K // 4)
    else:
        stored = load_weights(weight, first + tl.arange(0, BLOCK_N), 0, BLOCK_K, depth)
    ks: tl.tuple = ()
    gains: tl.tuple = ()
    for i in tl.static_range(len(stored[0]) * 16 // weight.bits if MMA else 1):
        ks += (_inputs_of(paired, i, tl.arange(0, BLOCK_K)[None, :], BLOCK_K),)
        gains += (norm_weights(norm, ks[i], INPUTS),)
    output = first + tl.arange(0, BLOCK_N)[None, :]
    scales, biases = output_scales(weight, output), vector_or(bias, output, weight.outputs, -0.0)
    column, width = output_columns(weight, first, BLOCK_N)
    wait(EARLY)
    # Every load comes before the first sum, whose barriers would hold later ones back.
    loaded: tl.tuple = ()
    for row in tl.static_range(ROWS):
        chunks: tl.tuple = ()
        for i in tl.static_range(len(ks)):
            if PARTS > 1:
                chunks += (_read_merged(x, row, paired, i, INPUTS, PARTS, HEAD_SIZE, BLOCK_K),)
            else:
                chunks += (read(x, row, ks[i], ks[i] < INPUTS),)
        factor = read_or(gate, row, column, column < width, 1)
        term = read_or(add, row, column, column < width, -0.0)
        term += read_or(request_add, row // ROWS_EACH, column, column < width, -0.0)
        loaded += ((chunks, factor, term),)
    for row in tl.static_range(ROWS):
        chunks, factor, term = loaded[row]
        y = _multiply_row(chunks, ks, norm, gains, before, weight, stored, INPUTS, MMA)
        y = activate_outputs(y * scales + biases, weight, function)
        write(out, row, column, column < width, y * factor + term)
