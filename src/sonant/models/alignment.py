"""Alignment heads: the few attention heads that follow the text as it is spoken.

"L3H8" is layer 3, head 8, counted from 0. `tools/find_heads.py` finds a checkpoint's.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sonant.arrays import Ints
from sonant.backends import ops
from sonant.backends.graph import Graph, Program
from sonant.errors import InputError

Head = tuple[int, int]


class Alignment(NamedTuple):
    """A piece of over `width` tokens gets no scores. Words start `offset_s` after heads move."""

    width: int
    decode: Callable[[Sequence[int]], str]
    offset_s: float = 0.0


def parse_heads(text: str) -> list[Head]:
    if not re.fullmatch(r"L\d{1,3}H\d{1,3}(,L\d{1,3}H\d{1,3})*", text):
        raise InputError(f"alignment_heads must look like L3H8,L2H0, not {text!r:.40}")
    return [(int(layer), int(head)) for layer, head in re.findall(r"L(\d+)H(\d+)", text)]


def backbone_layers(programs: Mapping[str, Program]) -> list[ops.Attend]:
    return [op for op in programs["step"].ops if isinstance(op, ops.Attend)]


def with_scores(
    programs: Mapping[str, Program], groups: Sequence[Sequence[Head]], width: int
) -> dict[str, Program]:
    """Makes "head" also give `scores`: for each group of heads, `width` channels that hold their
    summed attention over the `span` of "step". A first frame has no step, and so gets zeros."""
    layers = backbone_layers(programs)
    step, head = Graph.after(programs["step"]), Graph.after(programs["head"])
    span, scores = step.input("span", 2, dtype="int32"), None
    for group in groups:
        summed = None
        for layer, own in groupby(sorted(group), lambda head: head[0]):
            heads = tuple(index for _, index in own)
            if layer >= len(layers) or heads[-1] >= layers[layer].attention.heads:
                raise InputError(f"this model has no attention head L{layer}H{heads[-1]}")
            part = step.attention_scores(layers[layer].cache, heads, span, width)
            summed = step.add(summed, part) if summed else part
        scores = step.concat(scores, summed) if scores and summed else summed
    assert scores
    step.store(scores, state := ops.State(1, scores.channels))
    outputs = programs["head"].outputs | {"scores": head.load(state)}
    return {**programs, "step": step.finish(), "head": head.finish(**outputs)}


def span_rows(first: int, tokens: int, prompt: int) -> Ints:
    """The `span` of each step, for a text at position `first` of a prompt of `prompt` positions.
    Tokens past the prompt's end are fed one a step."""
    counts = range(min(prompt - first, tokens), tokens + 1)
    return np.array([(first, max(count, 0)) for count in counts], np.int32)
