"""Lowers attention."""

import numpy as np
import torch
import triton.language as tl

from sonant.arrays import Floats
from sonant.backends import ops
from sonant.backends.cuda import tiles
from sonant.backends.cuda.kernels.attention import (
    Cache,
    Heads,
    attend_row,
    attend_rows,
    merge_parts,
    score_span,
)
from sonant.backends.cuda.kernels.common import View
from sonant.backends.cuda.launches import ceil_div, power_of_two
from sonant.backends.cuda.matmul import is_matvec, plain_output
from sonant.backends.cuda.plan import Plan
from sonant.backends.cuda.weights import window_type

_SMALLEST_TILE = 16  # that tensor cores take


def lower_attend(plan: Plan, op: ops.Attend) -> None:
    pair = op.x.rows == 2 and op.position is not None and op.attention.causal
    if op.x.stepped or not op.attention.heads or not (op.x.rows == 1 or pair):
        _lower_rows(plan, op)
    else:
        _lower_row(plan, op)


def lower_attention_scores(plan: Plan, op: ops.AttentionScores) -> None:
    block, width = power_of_two(op.cache.head_size), power_of_two(op.out.channels)
    keys = min(width, 64)
    plan.launch(
        score_span,
        (plan.bucket.requests,),
        *(plan.view(op.x), plan.rows(op.x), _heads(plan, op)),
        *(plan.weights.norm(op.attention.query_norm), plan.resources.pages.caches[op.cache]),
        *(*plan.view(op.span), plan.view(op.out)),
        CHOSEN=tuple(map(int, op.heads)),
        WIDTH=op.out.channels,
        KEY_BLOCKS=width // keys,
        BLOCK_KEYS=keys,
        BLOCK=block,
    )


def _lower_row(plan: Plan, op: ops.Attend) -> None:
    """A depth decoder's first two rows go one at a time, since they would waste most of a tile."""
    heads, size = op.attention.heads, op.cache.head_size
    blocks, block = plan.bucket.requests * heads, power_of_two(size)
    merged_later = _matvec_can_merge(plan, op)
    tile = tiles.decode_tile(plan.gpu, op, plan.bucket.requests, merged_later)
    if tile.parts == 1:
        out = plain_output(plan, op.out)
    else:
        width = op.out.channels + heads + -heads % 16
        until = plan.flow.lifetime(op.out) if merged_later else plan.now
        out = View(
            plan.take(plan.bucket.requests * tile.parts * width, torch.float32, until), width
        )
    for row in range(op.x.rows):
        x, y = (
            View(v.data[row * v.stride :], v.stride * op.x.rows) for v in (plan.view(op.x), out)
        )
        plan.launch(
            attend_row,
            (blocks // tile.heads, tile.parts),
            *(x, plan.rows(op.x), *_arguments(plan, op, row), y),
            SETTLED=row == 0 and _is_settled(plan, op),
            HEADS=tile.heads,
            PARTS=tile.parts,
            RUNS=max(128 * tile.warps // block, 1),
            KEYS=tile.keys,
            BLOCK=block,
            num_warps=tile.warps,
        )
    if tile.parts > 1 and merged_later:
        plan.views[op.out], plan.unmerged[op.out] = out, (tile.parts, size)
    elif tile.parts > 1:
        arguments = out, _heads(plan, op), plain_output(plan, op.out)
        plan.launch(merge_parts, (blocks,), *arguments, PARTS=tile.parts, BLOCK=block, num_warps=1)


def _lower_rows(plan: Plan, op: ops.Attend) -> None:
    most, requests = plan.bucket.count_each(op.x), plan.bucket.requests
    block = max(power_of_two(op.cache.head_size), _SMALLEST_TILE)
    element = _cache(plan, op).data.element_size()
    store, attend = tiles.prefill_tiles(plan.gpu, op, requests, most, block, element)

    def launch(tile: tiles.PrefillTile, heads: int, out: View, stores: bool) -> None:
        blocks = requests * ceil_div(most, tile.rows)
        if op.x.stepped:
            blocks = plan.bucket.count(op.x) // tile.rows + requests
        plan.launch(
            attend_rows,
            (heads, blocks),
            *(plan.view(op.x), plan.rows(op.x), *_arguments(plan, op), out, plan.optional(op.bias)),
            STORE=stores,
            CAUSAL=op.attention.causal,
            REQUESTS=max(power_of_two(requests), 128) if op.x.stepped else 0,
            BLOCK_ROWS=tile.rows,
            BLOCK_KEYS=tile.keys,
            BLOCK=block,
            num_warps=tile.warps,
            num_stages=tile.stages,
        )

    if store is not None or not op.attention.heads:
        launch(store or attend, op.cache.heads, View(), stores=True)
    if op.attention.heads:
        launch(attend, op.attention.heads, plain_output(plan, op.out), stores=store is None)


def _matvec_can_merge(plan: Plan, op: ops.Attend) -> bool:
    reader = plan.flow.only_reader(op.out)
    if not isinstance(reader, ops.Linear) or reader.x is not op.out:
        return False
    return is_matvec(plan, reader) and op.cache.head_size % 4 == 0


def _is_settled(plan: Plan, op: ops.Attend) -> bool:
    """Whether every earlier key is written by the time the kernel starts. Other calls wrote all
    but scratch keys, and a sampler lets no kernel start until all before it have ended."""
    users = plan.flow.attends[op.cache]
    if op is users[0]:
        return op.position is None
    between = plan.flow.ops[plan.flow.index[users[users.index(op) - 1]] : plan.flow.index[op]]
    return any(isinstance(other, ops.Sample) for other in between)


def _arguments(plan: Plan, op: ops.Attend, row: int = 0) -> tuple[object, ...]:
    norms = map(plan.weights.norm, (op.attention.query_norm, op.attention.key_norm))
    return _heads(plan, op), *norms, _cache(plan, op), (op.position or 0) + row


def _heads(plan: Plan, op: ops.Attend | ops.AttentionScores) -> Heads:
    attention = op.attention
    return Heads(
        tl.constexpr(attention.heads),
        tl.constexpr(op.cache.heads),
        tl.constexpr(op.cache.head_size),
        tl.constexpr(attention.interleaved),
        tl.constexpr(window_type(plan.flow.stage, plan.resources.precision) == torch.float32),
        plan.weights.vector(attention.frequencies, _signed, attention.interleaved),
    )


def _cache(plan: Plan, op: ops.Attend) -> Cache:
    if op.cache.window is None:
        return plan.resources.pages.caches[op.cache]
    if op.position is None:
        return plan.resources.states.rings[op.cache]
    if op.cache not in plan.scratch:
        users = plan.flow.attends[op.cache]
        ring = max((user.position or 0) + plan.bucket.count_each(user.x) for user in users)
        ring += -ring % 16
        stride = 2 * op.cache.heads * ring * op.cache.head_size
        dtype = window_type(plan.flow.stage, plan.resources.precision)
        data = plan.take(plan.bucket.requests * stride, dtype, plan.flow.index[users[-1]])
        window = op.cache.window
        plan.scratch[op.cache] = Cache(data, None, None, stride, ring, window, tl.constexpr(True))
    return plan.scratch[op.cache]


def _signed(frequencies: Floats, interleaved: bool) -> Floats:
    return np.stack([-frequencies, frequencies], int(interleaved)).ravel()
