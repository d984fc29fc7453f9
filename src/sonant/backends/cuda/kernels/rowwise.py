"""Kernels that make each row from a few others."""

from typing import NamedTuple

import triton
import triton.language as tl

from sonant.backends.cuda.kernels.common import (
    Function,
    NextOperand,
    Norm,
    Rows,
    View,
    activate,
    live_rows,
    norm_weights,
    normalize,
    owner,
    read,
    read_or,
    slot_of,
    span_of,
    start_of,
    tile_indices,
    vector_or,
    wait_then_release,
    write,
    write_operand,
)


class Place(NamedTuple):
    """Rows in groups that are `leap` apart: one group for each unit, or for each slot."""

    data: tl.tensor
    stride: int
    leap: int
    slotted: tl.constexpr


@triton.jit
def epilogue_rows(
    x: View,
    rows: Rows,
    channels: int,
    bias: tl.tensor,
    function: Function,
    gate: View,
    add: View,
    request_add: View,
    out: View,
    operand: NextOperand,
    next_norm: Norm,
    next_function: Function,
    plane: int,
    PARTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """All that lies between two matmuls: sums the split-K parts of one, applies its epilogue, and
    writes the operand of the next."""
    row, column = tile_indices(BLOCK_ROWS, BLOCK)
    live = live_rows(rows)
    mask = (row < live) & (column < channels)
    biases = vector_or(bias, column, channels, -0.0)
    gains = norm_weights(next_norm, column, channels)
    wait_then_release(EARLY)
    y = read(x, row, column, mask)
    for part in tl.static_range(1, PARTS):
        y += read(x, row + part * plane, column, mask)
    y = activate(y + biases, function, column, channels)
    y *= read_or(gate, row, column, mask, 1)
    y += read_or(add, row, column, mask, -0.0)
    y = tl.where(mask, y + read_or(request_add, row // rows.each, column, mask, -0.0), 0)
    write(out, row, column, mask, y)
    if operand.data is not None:
        y = normalize(y, next_norm, gains, column, channels)
        y = tl.where(mask, activate(y, next_function, column, channels), 0)
        write_operand(operand, rows, row, column, live, y)


@triton.jit
def modulate_rows(
    x: View,
    rows: Rows,
    channels: int,
    norm: Norm,
    scale: View,
    shift: View,
    add: View,
    out: View,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    row, column = tile_indices(BLOCK_ROWS, BLOCK)
    mask = (row < live_rows(rows)) & (column < channels)
    gains = norm_weights(norm, column, channels)
    wait_then_release(EARLY)
    y = read(x, row, column, mask)
    factor = 1 + read_or(scale, row, column, mask, 0)
    term = read_or(shift, row, column, mask, -0.0) + read_or(add, row, column, mask, -0.0)
    write(out, row, column, mask, normalize(y, norm, gains, column, channels) * factor + term)


@triton.jit
def combine_rows(
    x: View,
    y: View,
    rows: Rows,
    channels: int,
    out: View,
    GROUP: tl.constexpr,
    BY_REQUEST: tl.constexpr,
    MULTIPLY: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    row, column = tile_indices(BLOCK_ROWS, BLOCK)
    live = live_rows(rows)
    mask = (row < live) & (column < channels)
    other = owner(rows, row, live) if BY_REQUEST else row
    wait_then_release(EARLY)
    a, b = read(x, row, column, mask), read(y, other, column // GROUP, mask)
    write(out, row, column, mask, a * b if MULTIPLY else a + b)


@triton.jit
def _locate(place: Place, rows: Rows, row: tl.tensor, live: tl.tensor) -> tl.tensor:
    unit = row // rows.each
    if place.slotted:
        unit = slot_of(rows, tl.where(row < live, unit, 0))
    return place.data + unit * place.leap + row % rows.each * place.stride


@triton.jit
def copy_rows(
    source: Place,
    target: Place,
    rows: Rows,
    channels: int,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    row, column = tile_indices(BLOCK_ROWS, BLOCK)
    live = live_rows(rows)
    mask = (row < live) & (column < channels)
    sources, targets = _locate(source, rows, row, live), _locate(target, rows, row, live)
    wait_then_release(EARLY)
    tl.store(targets + column, tl.load(sources + column, mask), mask)


@triton.jit
def embed_rows(
    ids: View,
    table: tl.tensor,
    entries: int,
    stride: int,
    rows: Rows,
    channels: int,
    out: View,
    IDS: tl.constexpr,
    BLOCK_IDS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    row, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = row < live_rows(rows)
    book = tl.arange(0, BLOCK_IDS)[:, None]
    wait_then_release(EARLY)
    chosen = tl.load(ids.data + row * ids.stride + book, live & (book < IDS), -1)
    entry = chosen.to(tl.int64) + book * stride
    found = (chosen >= 0) & (entry < entries) & (column[None, :] < channels)
    y = tl.sum(tl.load(table + entry * channels + column[None, :], found, 0).to(tl.float32), 0)
    write(out, row, column, live & (column < channels), y)


@triton.jit
def pool_rows(
    x: View,
    rows: Rows,
    channels: int,
    out: View,
    KIND: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    request, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    first, count = span_of(rows, request)
    kept = (column < channels) & (count > 0)
    wait_then_release(EARLY)
    if KIND == "last":
        y = read(x, first + count - 1, column, kept)
    else:
        neutral: tl.constexpr = 0.0 if KIND == "mean" else float("-inf")
        total = tl.full((BLOCK_ROWS, BLOCK), neutral, tl.float32)
        for done in range(0, count, BLOCK_ROWS):
            row = done + tl.arange(0, BLOCK_ROWS)[:, None]
            sources = x.data + (first + row) * x.stride + column[None, :]
            part = tl.load(sources, (row < count) & kept[None, :], neutral)
            total = total + part if KIND == "mean" else tl.maximum(total, part)
        y = tl.sum(total, 0) / count if KIND == "mean" else tl.max(total, 0)
    write(out, request, column, kept, y)


@triton.jit
def pad_rows(
    padded: View,
    rows: Rows,
    channels: int,
    history: View,
    context: int,
    PADDING: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """Fills the `context` rows of padding around each request, and saves its last rows."""
    request = tl.program_id(0)
    first, count = span_of(rows, request)
    if count == 0:
        return
    first += request * context
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    row = tl.arange(0, BLOCK_ROWS)[:, None]
    mask = (row < context) & (column < padded.stride)
    if history.data is None:
        left = context // 2
        target = tl.where(row < left, row, row + count)
        mirror = tl.where(row < left, 2 * left - row, 2 * (left + count - 1) - target)
        mirror = tl.minimum(tl.maximum(mirror, left), left + count - 1)
        wait_then_release(EARLY)
        edge = read(padded, first + mirror, column, mask & (PADDING == "centred_reflect"))
        write(padded, first + target, column, mask, edge)
    else:
        slot, fresh = slot_of(rows, request), start_of(rows, request) == 0
        saved = history.data + slot * history.stride + row * channels + column
        kept = mask & (column < channels)
        wait_then_release(EARLY)
        edge = tl.load(saved, kept & ~fresh, 0).to(padded.data.dtype.element_ty)
        if PADDING == "repeat":
            edge = tl.where(fresh, read(padded, first + context + 0 * row, column, mask), edge)
        write(padded, first + row, column, mask, edge)
        tl.debug_barrier()  # A short chunk's last rows include some just written.
        tl.store(saved, read(padded, first + count + row, column, kept), kept)


@triton.jit
def depthwise_rows(
    padded: View,
    rows: Rows,
    channels: int,
    weight: tl.tensor,
    bias: tl.tensor,
    out: View,
    PHASES: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    row, column = tile_indices(BLOCK_ROWS, BLOCK)
    live = live_rows(rows)
    mask = (row < live) & (column < channels)
    source = row // PHASES + owner(rows, row, live) * (TAPS - 1)
    y = tl.zeros((BLOCK_ROWS, BLOCK), tl.float32) + vector_or(bias, column, channels, 0)
    wait_then_release(EARLY)
    for tap in tl.range(TAPS, loop_unroll_factor=min(TAPS, 8)):
        factor = tl.load(weight + (row % PHASES * TAPS + tap) * channels + column, mask, 0)
        y += factor * read(padded, source + tap, column, mask)
    write(out, row, column, mask, y)
