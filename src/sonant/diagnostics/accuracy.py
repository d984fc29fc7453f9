"""Compares each part of a model with fp32, feeding both the same inputs.

Real trajectories are chaotic, so a free run would show only that two attempts differ.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sonant.arrays import Array
from sonant.backends import ops
from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Program
from sonant.diagnostics.speed import TEXT
from sonant.engine.api import Engine
from sonant.engine.core.loaded import LoadedModel
from sonant.engine.introspection import first_sequence, loaded_model
from sonant.engine.request import Request
from sonant.models.base import Segment, Sequence
from sonant.weights.precision import Precision

_LIMITS = {"fp32": 1e-3, "bf16": 0.03, "int8": 0.05}
_CODEC_LIMIT = 10 ** (-35 / 20)
_QUIET_SHARE = 0.2
_CAPACITY = Capacity(slots=1, kv_bytes=2 << 30, batch=1)
_FORCED = ops.SAMPLE_SETTINGS.index("forced")


@dataclass(frozen=True)
class PartError:
    """`error` is the relative L2 error. A codec also has `quiet_noise_dbfs`, the level of its error
    in the quietest frames. Speech masks noise, so hiss in pauses hardly shows in `error`."""

    part: str
    format: str
    error: float
    decibels: float
    limit: float | None
    passed: bool
    quiet_noise_dbfs: float | None = None


@dataclass(frozen=True)
class _Recorded:
    program: str
    start: int
    steps: int
    inputs: dict[str, Array]
    outputs: dict[str, Array]


def compare_with_fp32(engine: Engine, frames: int, voice: str | None = None) -> list[PartError]:
    example: dict[str, Any] = {"voice": voice} if voice else {}
    loaded = loaded_model(engine)
    request = Request(TEXT, seed=0, max_frames=frames, **loaded.model.example() | example)
    sequence = first_sequence(engine, request)
    pairs = loaded.core.call(lambda: _paired_outputs(loaded, sequence))
    return [
        _judge(part, loaded.precision, *zip(*found, strict=True)) for part, found in pairs.items()
    ]


def _paired_outputs(
    loaded: LoadedModel, sequence: Sequence
) -> dict[str, list[tuple[Array, Array]]]:
    programs = {name: _opened(program) for name, program in loaded.model.programs.items()}
    calls = _Recorder(loaded, programs, Precision()).speak(sequence)
    fast = _Recorder(loaded, programs, loaded.precision)
    pairs = defaultdict[str, list[tuple[Array, Array]]](list)
    for call in calls:
        outputs = fast.run(call.program, call.start, call.steps, _forced(call))
        if call.program == "codec":
            part, names = "codec", ["audio"]
        elif call.program == "head":
            part, names = "head", [name for name in outputs if "logits" in name] or ["frame"]
        else:
            part, names = "backbone", list(outputs) if call.program == "step" else []
        for name in names:
            pairs[part].append((outputs[name].ravel(), call.outputs[name].ravel()))
    return {part: pairs[part] for part in ("backbone", "head", "codec") if pairs[part]}


def _opened(program: Program) -> Program:
    """The same program, with what it loads and how it samples as inputs, and its logits and what
    it stores as outputs."""
    inputs, outputs, kept = dict(program.inputs), dict(program.outputs), list[ops.Op]()
    for index, op in enumerate(program.ops):
        if isinstance(op, ops.Load) and program.stage == "frame":
            inputs[f"state {id(op.state)} {index}"] = op.out
            continue
        if isinstance(op, ops.Store):
            outputs[f"state {id(op.state)}"] = op.x
        elif isinstance(op, ops.Sample):
            op = replace(op, settings=replace(op.settings))
            inputs[f"settings {index}"] = op.settings
            outputs |= {f"logits {index}": op.logits, f"drawn {index}": op.out}
        kept.append(op)
    return Program(program.stage, inputs, tuple(kept), outputs)


def _forced(call: _Recorded) -> dict[str, Array]:
    inputs = dict(call.inputs)
    for name, drawn in call.outputs.items():
        if name.startswith("drawn"):
            key = name.replace("drawn", "settings")
            inputs[key] = inputs[key].copy()
            inputs[key][0, _FORCED] = drawn[0, 0]
    return inputs


class _Recorder:
    """Runs one sequence, carrying state from call to call on the host."""

    def __init__(
        self, loaded: LoadedModel, programs: Mapping[str, Program], precision: Precision
    ) -> None:
        self._programs, self._rule = programs, loaded.model.stop_rule(1)
        self._runtime = loaded.backend.load(programs, loaded.model.origin, precision, _CAPACITY)
        self._slot = self._runtime.open(_CAPACITY.positions) or 0
        self._states: dict[str, Array] = {}
        self._positions = {"backbone": 0, "codec": 0}
        self._draws = np.random.default_rng(0)

    def run(
        self, name: str, start: int, steps: int, inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        return self._runtime.run(name, Batch([self._slot], [start], [steps]), inputs).result()

    def speak(self, sequence: Sequence) -> list[_Recorded]:
        calls = [call for segment in sequence.whole_prompt() for call in self._prefill(segment)]
        rule, slots, limits = self._rule, np.zeros(1, np.int64), np.array([sequence.limit])
        rule.start(0, sequence)
        inputs = sequence.all_inputs()

        def step_input(steps: Array, name: str) -> Array:
            rows = rule.step_input(name, slots, steps)
            return inputs[name][steps] if rows is None else rows

        for steps in np.arange(sequence.limit)[:, None]:
            if steps[0]:
                calls.append(self._call("step", 1, partial(step_input, steps)))
            calls.append(head := self._call("head", 1, partial(step_input, steps)))
            for stop in rule.check(slots, steps, limits, head.outputs):
                limits[0] = min(limits[0], stop.limit)
            if steps[0] >= limits[0]:
                break
            if not rule.silent[0]:
                calls.append(self._call("codec", 1, head.outputs.__getitem__))
        return calls

    def _prefill(self, segment: Segment) -> Iterator[_Recorded]:
        program = self._programs[segment.program]
        size = 1 if program.stage == "codec" else _CAPACITY.prefill_steps
        for first in range(0, segment.steps, size):
            steps = min(size, segment.steps - first)
            inputs = {k: segment.rows(k, v, first, steps) for k, v in program.inputs.items()}
            yield self._call(segment.program, steps, inputs.__getitem__)

    def _call(self, name: str, steps: int, given: Callable[[str], Array]) -> _Recorded:
        program = self._programs[name]
        inputs = {key: self._input(key, value, given) for key, value in program.inputs.items()}
        counter = "codec" if program.stage == "codec" else "backbone"
        start = self._positions[counter]
        self._positions[counter] += steps * (program.stage != "frame" or name == "step")
        outputs = self.run(name, start, steps, inputs)
        self._states |= {key: rows for key, rows in outputs.items() if key.startswith("state")}
        return _Recorded(name, start, steps, inputs, outputs)

    def _input(self, key: str, value: ops.Value, given: Callable[[str], Array]) -> Array:
        if key.startswith("state"):
            empty = np.zeros((value.rows, value.channels), value.dtype)
            return self._states.get(key.rpartition(" ")[0], empty)
        if key.startswith("settings"):
            # In the order of SAMPLE_SETTINGS.
            return np.array([[0.8, 50, 1, 1, self._draws.random(), -1]], np.float32)
        return given(key).reshape(-1, value.channels)


def _judge(part: str, precision: Precision, actual: Any, expected: Any) -> PartError:
    quiet_noise = (
        _quiet_noise_dbfs(np.array(actual), np.array(expected)) if part == "codec" else None
    )
    actual, expected = (np.concatenate(arrays).astype(np.float64) for arrays in (actual, expected))
    allowed = expected > -1e6  # A banned class would swamp the rest.
    difference = actual[allowed] - expected[allowed]
    error = float(np.linalg.norm(difference) / (np.linalg.norm(expected[allowed]) or 1))
    format = getattr(precision, part)
    limit = _LIMITS.get(format)
    if part == "codec" and format != "fp32":
        limit = None if format == "int8" else _CODEC_LIMIT
    elif part == "backbone" and limit is not None:
        limit = max(limit, _LIMITS[precision.kv])
    passed = math.isfinite(error) and (limit is None or error <= limit)
    decibels = -20 * math.log10(max(error, 1e-10))
    return PartError(part, format, error, decibels, limit, passed, quiet_noise)


def _quiet_noise_dbfs(actual: Array, expected: Array) -> float:
    """From [frames, samples]."""
    quiet = expected.var(1).argsort()[: math.ceil(_QUIET_SHARE * len(expected))]
    return 10 * math.log10(max(float(np.square(actual - expected)[quiet].mean()), 1e-20))
