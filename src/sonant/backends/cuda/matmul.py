"""Lowers matmuls and convolutions.

Tensor cores want their input normalised, activated, in the weight's type, and with room for a
convolution's padding before each request. That form is a matmul's *operand*, and the kernel that
makes the input writes it if it can.
"""

from typing import NamedTuple

import torch
import triton.language as tl

from sonant.backends import ops
from sonant.backends.cuda import tiles
from sonant.backends.cuda.kernels.common import Function, NextOperand, Norm, View
from sonant.backends.cuda.kernels.matmul import Operand, matmul, residual_unit
from sonant.backends.cuda.kernels.matvec import matvec
from sonant.backends.cuda.kernels.rowwise import depthwise_rows, epilogue_rows, pad_rows
from sonant.backends.cuda.launches import ceil_div, power_of_two
from sonant.backends.cuda.plan import Plan
from sonant.backends.cuda.weights import padded_width, window_type

Reader = ops.Linear | ops.Depthwise
# Three tf32 matmuls are as exact as one in fp32.
_OPERAND_FORMATS: dict[str, tiles.Format] = {"fp32": "tf32x3", "tf32": "tf32", "fp16": "fp16"}
_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Epilogue(NamedTuple):
    """add + request_add + gate * function(y + bias)"""

    bias: torch.Tensor = None
    function: Function = Function()
    gate: View = View()
    add: View = View()
    request_add: View = View()


class NextInput(NamedTuple):
    """The next matmul's operand, which is function(norm(y))."""

    operand: NextOperand = NextOperand()
    norm: Norm = Norm()
    function: Function = Function()


class Consumers(NamedTuple):
    """A matmul whose operand a value's kernel can write, and whether any other op needs it."""

    matmul: ops.Linear | None
    others: bool


def lower_linear(plan: Plan, op: ops.Linear) -> None:
    weights, result, request_add = plan.weights, op.out, None
    if (addition := _following_addition(plan, op)) is not None:
        plan.fused.add(addition)
        result, request_add = addition.out, addition.y
    terms = map(plan.optional, (op.gate, op.add, request_add))
    function = weights.function(op.activation, fast=_operand_format(plan, op) in _HALF_TYPES)
    epilogue = Epilogue(weights.bias(op), function, *terms)
    if is_matvec(plan, op):
        _lower_matvec(plan, op, epilogue, result)
    elif not _lower_residual_unit(plan, op, epilogue):
        _lower_matmul(plan, op, epilogue, result)


def lower_depthwise(plan: Plan, op: ops.Depthwise) -> None:
    padded = View(_operand(plan, op), padded_width(op.x.channels))
    weight, bias = plan.weights.vector(op.weight), plan.weights.vector(op.bias)
    arguments = padded, plan.rows(op.out), op.x.channels, weight, bias, plan.view(op.out)
    phases, taps, _ = op.weight.shape
    plan.launch_tiles(depthwise_rows, plan.shape(op.out), *arguments, PHASES=phases, TAPS=taps)


def lower_activate(plan: Plan, op: ops.Activate) -> None:
    epilogue = Epilogue(function=plan.weights.function(op.activation))
    _launch_epilogue(plan, op.x, plan.view(op.x), epilogue, plain_output(plan, op.out), NextInput())


def plain_output(plan: Plan, value: ops.Value) -> View:
    """Where to write a value: straight to its only reader's operand, if that needs only a cast."""
    reader, others = _consumers(plan, value)
    if reader is None or others or reader.x is not value:
        return plan.view(value)
    if reader.norm or reader.before or reader.taps or _operand_format(plan, reader) == "tf32":
        return plan.view(value)
    return View(_next_input(plan, reader, value).operand.data, value.channels)


def is_matvec(plan: Plan, op: ops.Linear) -> bool:
    few = plan.bucket.count(op.x) <= tiles.MOST_MATVEC_ROWS
    return few and op.taps is None and op.x.channels <= tiles.LONGEST_MATVEC


def _following_addition(plan: Plan, op: ops.Linear) -> ops.Combine | None:
    """One row for each request that is added to the result, such as Maya 2's speaker term."""
    after = plan.flow.following(op)
    if plan.flow.stage != "frame" or not isinstance(after, ops.Combine) or after.kind != "add":
        return None
    alone = plan.flow.only_reader(op.out) is after and after.x is op.out
    return after if alone and (after.y.rows, after.y.channels) == (1, op.out.channels) else None


def _lower_matvec(plan: Plan, op: ops.Linear, epilogue: Epilogue, result: ops.Value) -> None:
    weight, rows = plan.weights.of(op), plan.bucket.count(op.x)
    parts, head_size = plan.unmerged.get(op.x, (1, 0))
    tile = tiles.matvec_tile(weight.outputs, weight.depth, plan.weights.formats[op])
    blocks = ceil_div(weight.outputs, tile.outputs)
    plan.launch(
        matvec,
        (blocks,),
        *(plan.view(op.x), plan.weights.norm(op.norm), plan.weights.function(op.before), weight),
        *(*epilogue, plan.view(result)),
        ROWS=rows,
        ROWS_EACH=1 if epilogue.request_add.data is None else op.x.rows,
        INPUTS=op.x.channels,
        PARTS=parts,
        HEAD_SIZE=head_size,
        BLOCK_N=tile.outputs,
        BLOCK_K=tile.depth,
        MMA=tile.mma,
        num_warps=tile.warps,
    )


def _lower_matmul(plan: Plan, op: ops.Linear, epilogue: Epilogue, result: ops.Value) -> None:
    weight, x, count = plan.weights.of(op), _tapped(plan, op), plan.bucket.count(op.out)
    reader, others = _consumers(plan, result)
    normalised = reader is not None and reader.norm is not None
    format = _operand_format(plan, op)
    sizes = count, weight.outputs, weight.depth, x.width or weight.depth, weight.bits.value
    shape = tiles.Matmul(*sizes, format, normalised, op.gated)
    tile = tiles.matmul_tile(plan.gpu, shape)
    out = _output(plan, result, format, reader) if others else View()
    after = NextInput() if reader is None else _next_input(plan, reader, result)

    def multiply(epilogue: Epilogue, out: View, after: NextInput) -> None:
        down = ceil_div(count, tile.rows)
        blocks = down * ceil_div(weight.outputs, tile.outputs)
        plan.launch(
            matmul,
            (blocks, tile.parts),
            *(x, plan.rows(op.out), weight, *epilogue, out, after.operand, after.function),
            _plane(count),
            down if count < weight.outputs else 1,
            BLOCK_M=tile.rows,
            BLOCK_N=tile.outputs,
            BLOCK_K=tile.depth,
            FLOATS="fma" if tile.outputs == 1 else None if format in _HALF_TYPES else format,
            SWAP=tile.swap,
            PREFETCH=plan.gpu.early_launch and format == "bf16",
            num_warps=tile.warps,
            num_stages=tile.stages,
            maxnreg=tile.registers,
        )

    if tile.parts > 1:
        data = plan.take(tile.parts * _plane(count) * weight.outputs, torch.float32, plan.now)
        sums = View(data, weight.outputs)
        multiply(Epilogue(), sums, NextInput())
        _launch_epilogue(plan, result, sums, epilogue, out, after, tile.parts)
    elif normalised:
        multiply(epilogue, plan.view(result), NextInput())
        _launch_epilogue(plan, result, plan.view(result), Epilogue(), View(), after)
    else:
        multiply(epilogue, out, after)


def _lower_residual_unit(plan: Plan, op: ops.Linear, epilogue: Epilogue) -> bool:
    """Fuses a convolution with the pointwise one that adds it to the residual, if that pays."""
    weights, after = plan.weights, plan.flow.following(op)
    if not isinstance(after, ops.Linear) or plan.flow.only_reader(op.out) is not after:
        return False
    plain = not (op.gated or op.gate or op.add or after.gated or after.gate or after.activation)
    pointwise = after.x is op.out and after.add and not (after.taps or after.norm)
    if not (plain and pointwise and weights.formats[op] == weights.formats[after] == "fp16"):
        return False
    count, (reader, others) = plan.bucket.count(op.out), _consumers(plan, after.out)
    sizes = count, padded_width(op.x.channels), op.out.channels, after.out.channels
    if (reader and reader.norm) or (tile := tiles.unit_tile(plan.gpu, *sizes)) is None:
        return False
    plan.fused.add(after)
    x, out = _tapped(plan, op), _output(plan, after.out, "fp16", reader) if others else View()
    then = NextInput() if reader is None else _next_input(plan, reader, after.out)
    plan.launch(
        residual_unit,
        (ceil_div(count, tile.rows),),
        *(x, plan.rows(op.out), weights.of(op), epilogue.bias, epilogue.function),
        *(weights.function(after.before, fast=True), weights.of(after), weights.bias(after)),
        *(plan.optional(after.add), out, then.operand, then.function),
        BLOCK_M=tile.rows,
        HIDDEN=op.out.channels,
        BLOCK_K=tile.depth,
        BLOCK_N=tile.outputs,
        num_warps=tile.warps,
        num_stages=tile.stages,
        maxnreg=tile.registers,
    )
    return True


def _output(plan: Plan, value: ops.Value, format: str, reader: ops.Linear | None) -> View:
    """In 16 bits where memory traffic matters more: the input of attention that has a 16-bit cache,
    and the residual of a codec's convolutions."""
    flow, readers = plan.flow, _readers(plan, value)
    if format not in _HALF_TYPES or not flow.outputs.isdisjoint(_forms(plan, value)):
        return plan.view(value)
    if reader is None:
        narrow = window_type(flow.stage, plan.resources.precision) != torch.float32 and all(
            isinstance(op, ops.Attend | ops.AttentionScores) and op.x is value for op in readers
        )
    else:
        added = (
            op is reader
            or (isinstance(op, ops.Linear) and op.add and op.x not in _forms(plan, value))
            for op in readers
        )
        narrow = format == "fp16" and reader.norm is None and all(added)
    if narrow:
        plan.views[value] = plan.fresh(value, _HALF_TYPES[format])
    return plan.view(value)


def _operand_format(plan: Plan, op: Reader) -> tiles.Format:
    format = plan.weights.formats[op] if isinstance(op, ops.Linear) else "fp32"
    return _OPERAND_FORMATS.get(format, "bf16")


def _plane(rows: int) -> int:
    """Triton compiles anew for an integer that is not a multiple of 16."""
    return rows + -rows % 16


def _launch_epilogue(
    plan: Plan,
    value: ops.Value,
    x: View,
    epilogue: Epilogue,
    out: View,
    after: NextInput,
    parts: int = 1,
) -> None:
    count = plan.bucket.count(value)
    plan.launch_tiles(
        epilogue_rows,
        (count, max(value.channels, after.operand.stride)),
        *(x, plan.rows(value), value.channels, *epilogue, out, *after, _plane(count)),
        whole_rows=after.norm.kind is not None,
        PARTS=parts,
    )


def _forms(plan: Plan, value: ops.Value) -> list[ops.Value]:
    """A value, and the reshapes that split its rows, as after a transposed convolution."""
    reshapes = (op.out for op in plan.flow.readers[value] if isinstance(op, ops.Reshape))
    return [value, *(form for form in reshapes if value.channels % form.channels == 0)]


def _readers(plan: Plan, value: ops.Value) -> list[ops.Op]:
    forms = _forms(plan, value)
    return [op for form in forms for op in plan.flow.readers[form] if op.out not in forms]


def _consumers(plan: Plan, value: ops.Value) -> Consumers:
    forms, readers = _forms(plan, value), _readers(plan, value)
    for op in readers:
        if isinstance(op, ops.Linear) and op.x in forms and _can_write_operand(plan, op, value):
            return Consumers(op, len(readers) > 1 or not plan.flow.outputs.isdisjoint(forms))
    return Consumers(None, True)


def _can_write_operand(plan: Plan, reader: ops.Linear, value: ops.Value) -> bool:
    unpadded = padded_width(reader.x.channels) == reader.x.channels
    return unpadded and (reader.norm is None or reader.x is value) and not is_matvec(plan, reader)


def _next_input(plan: Plan, reader: Reader, source: ops.Value) -> NextInput:
    """Makes room for a reader's operand, to be written as rows of `source`."""
    width, repeats = padded_width(reader.x.channels), source.channels // reader.x.channels
    context = 0 if reader.taps is None else reader.taps.context
    left = context // 2 if reader.taps and reader.taps.padding.startswith("centred") else context
    rows = plan.bucket.count(reader.x) + plan.bucket.requests * context
    format, norm, function = _operand_format(plan, reader), Norm(), Function()
    if isinstance(reader, ops.Linear):
        norm = plan.weights.norm(reader.norm)
        fast = plan.flow.stage == "codec" and plan.resources.precision.codec == "fp16"
        function = plan.weights.function(reader.before, repeats, fast=fast)
    dtype = _HALF_TYPES.get(format, torch.float32)
    data = plan.operands[reader] = plan.take(rows * width, dtype, plan.flow.index[reader])
    tf32 = tl.constexpr(format == "tf32" or None)
    operand = NextOperand(data[left * width :], width * repeats, context * width or None, tf32)
    return NextInput(operand, norm, function)


def _operand(plan: Plan, op: Reader) -> torch.Tensor:
    if op not in plan.operands:
        _launch_epilogue(
            plan, op.x, plan.view(op.x), Epilogue(), View(), _next_input(plan, op, op.x)
        )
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
    # A residual unit's dilations can share one kernel, if even the first is given a spacing.
    spaced = taps.dilation > 1 or (
        plan.weights.formats[op] == "fp16" and op.x.channels == op.out.channels
    )
    spacing = (width, (taps.dilation - 1) * width) if spaced else (None, None)
    return Operand(data, taps.stride * width, taps.context * width or None, *spacing)
