"""Turns each op of a program into launches."""

from collections.abc import Mapping
from dataclasses import replace

import triton.language as tl

from sonant.backends import ops
from sonant.backends.cuda.attention import lower_attend, lower_attention_scores
from sonant.backends.cuda.kernels import rowwise
from sonant.backends.cuda.kernels.common import View
from sonant.backends.cuda.kernels.rowwise import Place
from sonant.backends.cuda.kernels.sample import sample_rows
from sonant.backends.cuda.launches import ceil_div, power_of_two
from sonant.backends.cuda.matmul import lower_activate, lower_depthwise, lower_linear, plain_output
from sonant.backends.cuda.plan import Plan
from sonant.backends.graph import Program, resources


def forward_stores(program: Program) -> Program:
    """The same program, in which a Load of what it has just stored copies nothing."""
    stored: dict[ops.State, ops.Value] = {}
    kept = []
    for op in program.ops:
        if isinstance(op, ops.Load) and op.state in stored:
            op = ops.Columns(op.out, stored[op.state], 0)
        elif isinstance(op, ops.Store):
            stored[op.state] = op.x
        elif stored:
            for state in resources([replace(program, ops=(op,))], ops.State):
                stored.pop(state, None)
        kept.append(op)
    return replace(program, ops=tuple(kept))


def lower(plan: Plan, inputs: Mapping[str, View], outputs: Mapping[str, View]) -> None:
    program = plan.flow.program
    plan.views |= {value: inputs[name] for name, value in program.inputs.items()}
    plan.views |= {
        v: outputs[name] for name, v in program.outputs.items() if plan.flow.owns_memory(v)
    }
    for op in program.ops:
        if op not in plan.fused:
            _lower_op(plan, op)
        plan.now += 1
    for name, value in program.outputs.items():
        if plan.view(value) is not outputs[name]:
            _copy(plan, value, _place(plan.view(value), value), _place(outputs[name], value))


def _lower_op(plan: Plan, op: ops.Op) -> None:
    match op:
        case ops.Linear():
            lower_linear(plan, op)
        case ops.Depthwise():
            lower_depthwise(plan, op)
        case ops.Attend():
            lower_attend(plan, op)
        case ops.AttentionScores():
            lower_attention_scores(plan, op)
        case ops.Constant():
            plan.views[op.out] = View(plan.weights.vector(op.row), 0)
        case ops.Columns():
            x = plan.view(op.x)
            plan.views[op.out] = View(x.data[op.first :], x.stride)
        case ops.Activate():
            lower_activate(plan, op)
        case ops.Load():
            _copy(plan, op.out, _in_slots(plan, op.state), _place(plan.view(op.out), op.out))
        case ops.Store():
            _copy(plan, op.x, _place(plan.view(op.x), op.x), _in_slots(plan, op.state))
        case ops.Reshape():
            _reshape(plan, op)
        case ops.Concatenate():
            _concatenate(plan, op)
        case ops.Normalize():
            _normalize(plan, op)
        case ops.Combine():
            _combine(plan, op)
        case ops.Embed():
            _embed(plan, op)
        case ops.Sample():
            _sample(plan, op)
        case ops.Pool():
            _pool(plan, op)
        case _:
            raise TypeError(f"the CUDA back end has no {type(op).__name__} op")


def _place(view: View, value: ops.Value, offset: int = 0) -> Place:
    return Place(view.data[offset:], view.stride, view.stride * value.rows, tl.constexpr(False))


def _in_slots(plan: Plan, state: ops.State) -> Place:
    view = plan.resources.states.view(state)
    return Place(view.data, state.channels, view.stride, tl.constexpr(True))


def _copy(plan: Plan, value: ops.Value, source: Place, target: Place) -> None:
    arguments = source, target, plan.rows(value), value.channels
    plan.launch_tiles(rowwise.copy_rows, plan.shape(value), *arguments)


def _reshape(plan: Plan, op: ops.Reshape) -> None:
    if op.x not in plan.views:  # It went straight to its only reader's operand.
        return
    x = plan.view(op.x)
    if x.stride != op.x.channels:
        strided, x = x, plan.fresh(op.x)
        _copy(plan, op.x, _place(strided, op.x), _place(x, op.x))
    plan.views[op.out] = View(x.data, op.out.channels)


def _concatenate(plan: Plan, op: ops.Concatenate) -> None:
    if op.out not in plan.flow.deferred:
        _copy_parts(plan, op, op.out, 0)


def _copy_parts(plan: Plan, op: ops.Concatenate, whole: ops.Value, offset: int) -> None:
    out = plan.view(whole)
    second = op.x.channels if op.axis == "channels" else op.x.rows * out.stride
    for part, start in ((op.x, offset), (op.y, offset + second)):
        if (inner := plan.flow.deferred.get(part)) is not None:
            _copy_parts(plan, inner, whole, start)
        elif plan.flow.inside.get(part) is not op:
            _copy(plan, part, _place(plan.view(part), part), _place(out, whole, start))


def _normalize(plan: Plan, op: ops.Normalize) -> None:
    plan.launch_tiles(
        rowwise.modulate_rows,
        plan.shape(op.x),
        *(plan.view(op.x), plan.rows(op.x), op.x.channels, plan.weights.norm(op.norm)),
        *map(plan.optional, (op.scale, op.shift, op.add)),
        plain_output(plan, op.out),
        whole_rows=True,
    )


def _combine(plan: Plan, op: ops.Combine) -> None:
    plan.launch_tiles(
        rowwise.combine_rows,
        plan.shape(op.x),
        *(plan.view(op.x), plan.view(op.y), plan.rows(op.x), op.x.channels),
        plain_output(plan, op.out),
        GROUP=op.x.channels // op.y.channels,
        BY_REQUEST=(op.x.rows, op.x.stepped) != (op.y.rows, op.y.stepped),
        MULTIPLY=op.kind == "multiply",
    )


def _embed(plan: Plan, op: ops.Embed) -> None:
    (count, channels), ids = plan.shape(op.out), power_of_two(op.ids.channels)
    block = min(power_of_two(channels), max(1024 // ids, 128))
    plan.launch(
        rowwise.embed_rows,
        (count, ceil_div(channels, block)),
        *(plan.view(op.ids), plan.weights.table(op), op.table.outputs, op.stride),
        *(plan.rows(op.out), channels, plain_output(plan, op.out)),
        IDS=op.ids.channels,
        BLOCK_IDS=ids,
        BLOCK=block,
    )


def _sample(plan: Plan, op: ops.Sample) -> None:
    block = power_of_two(op.logits.channels)
    recent, end = map(plan.resources.states.view, (op.recent, op.end))
    table, entries, embedded, width = View(), 0, View(), 0
    after = plan.flow.following(op)
    if isinstance(after, ops.Embed) and after.ids is op.out:
        plan.fused.add(after)
        entries, width = after.table.outputs, after.out.channels
        table, embedded = View(plan.weights.table(after), width), plain_output(plan, after.out)
    plan.launch(
        sample_rows,
        (plan.bucket.requests,),
        *(plan.view(op.logits), *plan.view(op.settings), plan.rows(op.out)),
        *(recent, end, float(op.memory), *plan.view(op.out), table, entries, embedded),
        WIDTH=width,
        CLASSES=op.logits.channels,
        ADDITIVE=op.additive,
        BLOCK=block,
        num_warps=min(max(block // 1024, 4), 32),
    )


def _pool(plan: Plan, op: ops.Pool) -> None:
    block = 1024 if op.kind == "last" else 64
    plan.launch(
        rowwise.pool_rows,
        (plan.bucket.requests, ceil_div(op.x.channels, block)),
        *(plan.view(op.x), plan.rows(op.x), op.x.channels, plan.view(op.out)),
        KIND=op.kind,
        BLOCK_ROWS=32,
        BLOCK=block,
    )
