"""Lowers products and convolutions.

Tensor cores want their input normalised, activated, in the weight's type, and with room for a
convolution's padding before each request. The op that makes a value writes that form if it can.
"""

from typing import NamedTuple

import torch
import triton.language as tl

from sonant.backends import ops
from sonant.backends.cuda import tiles
from sonant.backends.cuda.kernels.common import Feed, Function, Norm, View
from sonant.backends.cuda.kernels.product import Operand, tile_product, vector_product
from sonant.backends.cuda.kernels.rowwise import depthwise_rows, finish_rows, pad_rows
from sonant.backends.cuda.launches import ceil_div, power_of_two
from sonant.backends.cuda.plan import Plan
from sonant.backends.cuda.weights import padded_width

Reader = ops.Linear | ops.Depthwise
# Three tf32 products are as exact as one in fp32.
_OPERAND_FORMATS: dict[str, tiles.Format] = {"fp32": "tf32x3", "tf32": "tf32", "bf16x3": "bf16x3"}


class Epilogue(NamedTuple):
    """add + gate * function(y + bias)"""

    bias: torch.Tensor = None
    function: Function = Function()
    gate: View = View()
    add: View = View()


class Next(NamedTuple):
    """A product's input is function(norm(y)), and goes to `feed`."""

    feed: Feed = Feed()
    norm: Norm = Norm()
    function: Function = Function()


class Handover(NamedTuple):
    """A reader that a value's maker can feed, and whether anything else needs the value."""

    reader: ops.Linear | None
    needed: bool


def lower_linear(plan: Plan, op: ops.Linear) -> None:
    weights = plan.weights
    function = weights.function(op.activation)
    epilogue = Epilogue(weights.bias(op), function, plan.optional(op.gate), plan.optional(op.add))
    if _is_vector(plan, op):
        _lower_vector(plan, op, epilogue)
    else:
        _lower_tiles(plan, op, epilogue)


def lower_depthwise(plan: Plan, op: ops.Depthwise) -> None:
    padded = View(_operand(plan, op), padded_width(op.x.channels))
    weight, bias = plan.weights.vector(op.weight), plan.weights.vector(op.bias)
    arguments = padded, plan.rows(op.out), op.x.channels, weight, bias, plan.view(op.out)
    phases, taps, _ = op.weight.shape
    plan.launch_tiles(depthwise_rows, plan.shape(op.out), *arguments, PHASES=phases, TAPS=taps)


def plain_output(plan: Plan, value: ops.Value) -> View:
    """Where to write a value: in its reader's type, if that is a plain product and the only one."""
    reader, needed = _handover(plan, value)
    if reader is None or needed or reader.x is not value or not _is_plain(plan, reader):
        return plan.view(value)
    return View(_feed(plan, reader, value).feed.data, value.channels)


def _is_plain(plan: Plan, op: ops.Linear) -> bool:
    """Whether a store's own cast is all that its input needs."""
    return not (op.norm or op.before or op.taps or _operand_format(plan, op) in tiles.ROUNDED_WORDS)


def _is_vector(plan: Plan, op: ops.Linear) -> bool:
    few = plan.bucket.count(op.x) <= tiles.MOST_VECTOR_ROWS
    return few and op.taps is None and op.x.channels <= tiles.LONGEST_VECTOR


def _lower_vector(plan: Plan, op: ops.Linear, epilogue: Epilogue) -> None:
    weight = plan.weights.of(op)
    tile = tiles.vector_tile(weight.depth)
    plan.launch(
        vector_product,
        (ceil_div(weight.outputs, tile.outputs),),
        plan.view(op.x),
        plan.weights.norm(op.norm),
        plan.weights.function(op.before),
        weight,
        *epilogue,
        plan.view(op.out),
        ROWS=plan.bucket.count(op.x),
        INPUTS=op.x.channels,
        BLOCK_N=tile.outputs,
        BLOCK_K=tile.depth,
        num_warps=tile.warps,
    )


def _lower_tiles(plan: Plan, op: ops.Linear, epilogue: Epilogue) -> None:
    weight, x, count = plan.weights.of(op), _tapped(plan, op), plan.bucket.count(op.out)
    reader, needed = _handover(plan, op.out)
    normalised = reader is not None and reader.norm is not None
    format = _operand_format(plan, op)
    sizes = count, weight.outputs, weight.depth, x.width or weight.depth, format
    tile = tiles.choose_tile(plan.card, tiles.Product(*sizes, normalised, op.gated))
    out = plan.view(op.out) if needed else View()
    fed = Next() if reader is None else _feed(plan, reader, op.out)

    def multiply(epilogue: Epilogue, out: View, fed: Next) -> None:
        blocks = ceil_div(count, tile.rows) * ceil_div(weight.outputs, tile.outputs)
        uneven = tile.outputs % 3 == 0
        plan.launch(
            tile_product,
            (blocks, tile.parts),
            *(x, plan.rows(op.out), weight, *epilogue, out, fed.feed, fed.function, _plane(count)),
            BLOCK_M=tile.rows,
            BLOCK_N=tile.outputs // 3 * 2 if uneven else tile.outputs,
            AND_A_HALF=uneven,
            BLOCK_K=tile.depth,
            FLOATS=None if format.startswith("bf16") else format,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )

    if tile.parts > 1:
        sums = plan.take(tile.parts * _plane(count) * weight.outputs, torch.float32, plan.now)
        multiply(Epilogue(), View(sums, weight.outputs), Next())
        finish(plan, op.out, View(sums, weight.outputs), epilogue, out, fed, tile.parts)
    elif normalised:
        multiply(epilogue, plan.view(op.out), Next())
        finish(plan, op.out, plan.view(op.out), Epilogue(), View(), fed)
    else:
        multiply(epilogue, out, fed)


def _operand_format(plan: Plan, op: Reader) -> tiles.Format:
    format = plan.weights.formats[op] if isinstance(op, ops.Linear) else "fp32"
    return _OPERAND_FORMATS.get(format, "bf16")


def _plane(rows: int) -> int:
    """Triton compiles anew for an integer that is not a multiple of 16."""
    return rows + -rows % 16


def finish(
    plan: Plan,
    value: ops.Value,
    x: View,
    epilogue: Epilogue,
    out: View,
    fed: Next,
    parts: int = 1,
) -> None:
    count = plan.bucket.count(value)
    plan.launch_tiles(
        finish_rows,
        (count, max(value.channels, fed.feed.stride)),
        *(x, plan.rows(value), value.channels, *epilogue, out, *fed, _plane(count)),
        whole_rows=fed.norm.kind is not None,
        PARTS=parts,
    )


def _handover(plan: Plan, value: ops.Value) -> Handover:
    """Looks through a reshape that splits rows, as after a transposed convolution."""
    flow, family = plan.flow, [value]
    family += [
        op.out
        for op in flow.readers[value]
        if isinstance(op, ops.Reshape) and value.channels % op.out.channels == 0
    ]
    readers = [op for member in family for op in flow.readers[member] if op.out not in family]
    for op in readers:
        fed = isinstance(op, ops.Linear) and op.x in family and not _is_vector(plan, op)
        if isinstance(op, ops.Linear) and fed and _can_feed(op, value):
            return Handover(op, len(readers) > 1 or not flow.outputs.isdisjoint(family))
    return Handover(None, True)


def _can_feed(reader: ops.Linear, value: ops.Value) -> bool:
    unpadded = padded_width(reader.x.channels) == reader.x.channels
    return unpadded and (reader.norm is None or reader.x is value)


def _feed(plan: Plan, reader: Reader, source: ops.Value) -> Next:
    """Makes room for a reader's input, to be written as rows of `source`."""
    width, repeats = padded_width(reader.x.channels), source.channels // reader.x.channels
    context = 0 if reader.taps is None else reader.taps.context
    left = context // 2 if reader.taps and reader.taps.padding.startswith("centred") else context
    rows = plan.bucket.count(reader.x) + plan.bucket.requests * context
    format, norm, function = _operand_format(plan, reader), Norm(), Function()
    dtype = torch.bfloat16 if format == "bf16" else torch.float32
    if isinstance(reader, ops.Linear):
        norm = plan.weights.norm(reader.norm)
        function = plan.weights.function(reader.before, repeats)
    data = plan.operands[reader] = plan.take(rows * width, dtype, plan.flow.index[reader])
    rounded = tl.constexpr(format if format in tiles.ROUNDED_WORDS else None)
    feed = Feed(data[left * width :], width * repeats, context * width or None, rounded)
    return Next(feed, norm, function)


def _operand(plan: Plan, op: Reader) -> torch.Tensor:
    if op not in plan.operands:
        finish(plan, op.x, plan.view(op.x), Epilogue(), View(), _feed(plan, op, op.x))
    if op.taps is not None and op.taps.context:
        width, block_rows = padded_width(op.x.channels), power_of_two(op.taps.context)
        block = min(power_of_two(width), max(2048 // block_rows, 32))
        plan.launch(
            pad_rows,
            (plan.bucket.requests, ceil_div(width, block)),
            View(plan.operands[op], width),
            plan.rows(op.x),
            op.x.channels,
            plan.resources.states.view(op.taps.history),
            op.taps.context,
            PADDING=op.taps.padding,
            BLOCK_ROWS=block_rows,
            BLOCK=block,
        )
    return plan.operands[op]


def _tapped(plan: Plan, op: ops.Linear) -> Operand:
    data, width, taps = _operand(plan, op), padded_width(op.x.channels), op.taps
    if taps is None:
        return Operand(data, width, None, None, None)
    spacing = (width, (taps.dilation - 1) * width) if taps.dilation > 1 else (None, None)
    return Operand(data, taps.stride * width, taps.context * width or None, *spacing)
