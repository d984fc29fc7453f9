"""Lowers attention."""

from typing import NamedTuple

import numpy as np
import torch
import triton.language as tl

from sonant.arrays import Floats
from sonant.backends import ops
from sonant.backends.cuda.formats import window_type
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
from sonant.backends.cuda.plan import Plan
from sonant.backends.cuda.products import plain_output

_SMALLEST_TILE = 16  # that tensor cores take
_SPREAD = 64  # blocks for each head, where requests are few and long
_CROWD = 12  # heads for each multiprocessor


def lower_attend(plan: Plan, op: ops.Attend) -> None:
    cache, attention = _cache(plan, op), op.attention
    heads = _heads(plan, op)
    norms = map(plan.weights.norm, (attention.query_norm, attention.key_norm))
    arguments = plan.view(op.x), plan.rows(op.x), heads, *norms, cache, op.position or 0
    if op.x.rows == 1 and not op.x.stepped and attention.heads:
        _lower_row(plan, op, heads, arguments)
    else:
        _lower_rows(plan, op, arguments, cache.data.element_size())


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


def _heads(plan: Plan, op: ops.Attend | ops.AttentionScores) -> Heads:
    attention = op.attention
    return Heads(
        tl.constexpr(attention.heads),
        tl.constexpr(op.cache.heads),
        tl.constexpr(op.cache.head_size),
        tl.constexpr(attention.interleaved),
        plan.weights.vector(attention.frequencies, _signed, attention.interleaved),
    )


class RowTile(NamedTuple):
    parts: int
    keys: int
    warps: int
    heads: int = 1


def _row_tile(plan: Plan, op: ops.Attend) -> RowTile:
    """Few heads spread their keys over the card. Many take a warp each, which needs no barriers,
    and in a crowd a warp reads its keys once for a pair of heads."""
    heads = plan.bucket.requests * op.attention.heads
    spare = 2 * plan.card.multiprocessors // heads
    keys = 16 if op.cache.head_size > 64 else 32
    if not spare:
        crowded = heads >= _CROWD * plan.card.multiprocessors
        paired = crowded and op.attention.heads // op.cache.heads % 2 == 0
        return RowTile(1, keys // 2, 1, 1 + paired)
    if op.position is not None:
        return RowTile(1, keys, 4)
    return RowTile(min(power_of_two(spare + 1) // 2, 16), 2 * keys, 4)


def _lower_row(plan: Plan, op: ops.Attend, heads: Heads, arguments: tuple[object, ...]) -> None:
    blocks, block = plan.bucket.requests * op.attention.heads, power_of_two(op.cache.head_size)
    tile = _row_tile(plan, op)
    out = parts = plain_output(plan, op.out)
    if tile.parts > 1:
        width = block + 16
        parts = View(plan.take(blocks * tile.parts * width, torch.float32, plan.now), width)
    sizes = {"PARTS": tile.parts, "BLOCK": block}
    shares = {"HEADS": tile.heads, "BLOCK_KEYS": tile.keys, "num_warps": tile.warps}
    plan.launch(
        attend_row, (blocks // tile.heads, tile.parts), *arguments, parts, **sizes, **shares
    )
    if tile.parts > 1:
        plan.launch(merge_parts, (blocks,), parts, heads, out, **sizes, num_warps=1)


def _lower_rows(plan: Plan, op: ops.Attend, arguments: tuple[object, ...], element: int) -> None:
    most, requests = plan.bucket.count_each(op.x), plan.bucket.requests
    block = max(power_of_two(op.cache.head_size), _SMALLEST_TILE)
    block_rows = _SMALLEST_TILE if most <= _SMALLEST_TILE else 32
    short = op.position is not None and op.position + most <= 32
    tiles = ceil_div(most, block_rows)
    spread = min(tiles, max(_SPREAD // requests, 2))

    def launch(heads: int, store: bool, attend: bool) -> None:
        plan.launch(
            attend_rows,
            (heads, requests, spread),
            *arguments,
            plain_output(plan, op.out) if attend else View(),
            plan.optional(op.bias),
            STORE=store,
            CAUSAL=op.attention.causal,
            BLOCK_ROWS=block_rows,
            BLOCK_KEYS=32 if short or block * element > 256 else 64,
            BLOCK=block,
            num_stages=1 if short else 2,
        )

    if tiles > 1 or not op.attention.heads:
        launch(op.cache.heads, store=True, attend=False)
    if op.attention.heads:
        launch(op.attention.heads, store=tiles == 1, attend=True)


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
