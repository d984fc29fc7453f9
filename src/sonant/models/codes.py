"""What families that draw codes share: how sampler settings reach a program, and bans."""

from collections.abc import Iterator, Sequence

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import SAMPLE_SETTINGS, Value
from sonant.models import draws
from sonant.models.base import Sampling

# Added to a logit, this bans its class. It is finite so that a ban can be switched off by a zero.
BAN = -1e9
_WIDTH = len(SAMPLE_SETTINGS)
_DRAW = SAMPLE_SETTINGS.index("draw")


def sampler_inputs(g: Graph, name: str, count: int) -> list[Value]:
    """The settings of each of a frame's `count` draws, from one input that `sampler_rows` fills."""
    settings = g.input(name, count * _WIDTH)
    return [g.columns(settings, index * _WIDTH, _WIDTH) for index in range(count)]


def sampler_rows(
    samplers: Sequence[Sampling], uniform: Floats, *, additive: bool = False
) -> Floats:
    """A row for each frame, from draws of shape [frames, samplers]. None turns a setting off."""
    rows = np.empty((*uniform.shape, _WIDTH), np.float32)
    rows[:] = [_settings(sampler, no_penalty=0 if additive else 1) for sampler in samplers]
    rows[..., _DRAW] = uniform
    return rows.reshape(len(uniform), len(samplers) * _WIDTH)


def sampler_blocks(
    samplers: Sequence[Sampling], streams: Sequence[tuple[int, int]], additive: bool, frames: int
) -> Iterator[Floats]:
    """`sampler_rows` without end. Each stream is a seed, and how many of the samplers it serves."""
    blank = sampler_rows(samplers, np.zeros((1, len(samplers)), np.float32), additive=additive)
    for parts in zip(*(draws.uniform_blocks(*stream, frames) for stream in streams), strict=True):
        rows = blank.repeat(frames, 0)
        np.concatenate(parts, 1, out=rows[:, _DRAW::_WIDTH])
        yield rows


def end_bias(g: Graph, name: str, classes: int) -> Value:
    """A row to add to logits, which holds the input `name` at the last class and 0 elsewhere."""
    last = (np.arange(classes) == classes - 1).astype(np.float32)
    return g.multiply(g.constant(last), g.input(name, 1))


def end_bans(frames: int, minimum: int) -> Floats:
    """The rows of `end_bias` that rule out an end before `minimum` frames."""
    bans = np.zeros((min(frames, minimum + 1), 1), np.float32)
    bans[:minimum] = BAN
    return bans


def nan_probe(g: Graph, hidden: Value) -> Value:
    """A signal that tells the engine of an overflow. A drawn class cannot show a NaN, but a norm
    spreads one to every channel."""
    return g.columns(hidden, 0, 1)


def _settings(sampler: Sampling, no_penalty: float) -> list[float]:
    values = {
        "temperature": sampler.temperature,
        "top_k": sampler.top_k or 0,
        "top_p": 1 if sampler.top_p is None else sampler.top_p,
        "penalty": sampler.repetition_penalty or no_penalty,
        "draw": 0,
        "forced": -1,
    }
    return [values[name] for name in SAMPLE_SETTINGS]
