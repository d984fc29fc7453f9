"""Describes programs to the extension: values as buffers, arrays as addresses, names as numbers."""

from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Any, get_args

import numpy as np

from sonant.arrays import Array
from sonant.backends import ops
from sonant.backends.buffers import plan_buffers
from sonant.backends.cpu import packing, winograd
from sonant.backends.cpu.memory import Layout
from sonant.backends.graph import Program
from sonant.weights.cache import cached_arrays
from sonant.weights.checkpoint import Matrix, Origin
from sonant.weights.precision import Precision

# In the order of the enums in native/kernels.h and native/ops.h.
FORMATS = ("fp32", "bf16", "fp32_row", "bf16x3", "int16", "int8", "int4")
_FUNCTIONS = (None, *get_args(ops.Function), "snake")
_PADDINGS = get_args(ops.Padding)
_REDUCTIONS = ("last", "mean", "max")
# Rows in a step.
_AUDIO_RATE_ROWS = 256
_FEWEST_TILE_ROWS = 16

Description = dict[str, Any]


def native_ops(program: Program) -> list[ops.Op]:
    """The ops that do work. The others are views."""
    return [op for op in program.ops if not isinstance(op, ops.Columns | ops.Reshape)]


def weight_format(op: ops.Linear, precision: Precision, has_tiles: bool) -> str:
    format = precision.of(op.weight.part)
    # A codec's last convolutions are exact to keep out the hiss of 8 bits. int16 has none.
    is_last = op.weight.part == "exact" and op.out.stepped and op.out.rows >= _AUDIO_RATE_ROWS
    if is_last and precision.codec == "int16" and op.weight.outputs > 1:
        format = "int16"
    if format == "fp32" and op.weight.outputs == 1:
        return "fp32_row"
    # On AMX, bf16x3 is quicker and more exact than int16, but has twice the bytes to read.
    if format == "int16" and has_tiles:
        fewest = _AUDIO_RATE_ROWS if winograd.suits(op, format) else _FEWEST_TILE_ROWS
        return "bf16x3" if op.out.rows >= fewest else format
    return format


class Lowering:
    """Owns every array whose address it hands out, so it must outlive the native programs."""

    def __init__(
        self,
        programs: Collection[Program],
        origin: Origin,
        precision: Precision,
        layout: Layout,
        has_tiles: bool,
    ) -> None:
        self._precision, self._layout, self._has_tiles = precision, layout, has_tiles
        self._kept: list[Array] = []
        weighted = [op for p in programs for op in p.ops if isinstance(op, ops.Linear | ops.Embed)]
        self._weights = cached_arrays(origin, dict(map(self._recipe, weighted)))

    def describe(self, program: Program) -> Description:
        views = {value: vars(place) | vars(value) for value, place in plan_buffers(program).items()}
        return {
            "ops": [self._op(op, views) for op in native_ops(program)],
            "values": list(views.values()),
            "inputs": [views[value] for value in program.inputs.values()],
            "outputs": [views[value] for value in program.outputs.values()],
        }

    def _recipe(self, op: ops.Linear | ops.Embed) -> tuple[str, Callable[[], Array]]:
        if isinstance(op, ops.Embed):
            table, name = op.table, f"{op.table.name} {op.table.outputs}x{op.table.inputs} rows"
            if self._is_halved(table):
                return f"{name} bf16", lambda: packing.halve(table.values())
            return name, table.values
        matrix, format = op.weight, weight_format(op, self._precision, self._has_tiles)
        shape = f"{matrix.outputs}x{matrix.taps}x{matrix.inputs}{' gated' * op.gated}"
        name = f"{matrix.name} {shape} {format} {packing.LAYOUT}"
        if winograd.suits(op, format):
            return f"{name} {winograd.LAYOUT}", lambda: winograd.pack(matrix.values(), format)
        gain = None if op.norm is None else op.norm.gain
        return name, lambda: packing.pack(matrix.values(), format, op.gated, gain)

    def _is_halved(self, table: Matrix) -> bool:
        return self._precision.of(table.part) not in ("fp32", "int16")

    def _op(self, op: ops.Op, views: dict[ops.Value, Description]) -> Description:
        described: Description = {"op": type(op).__name__}
        for field in fields(op):
            item = getattr(op, field.name)
            described[field.name] = views[item] if isinstance(item, ops.Value) else item
        return described | self._particulars(op)

    def _particulars(self, op: ops.Op) -> Description:
        match op:
            case ops.Constant():
                return {"row": self._address(op.row)}
            case ops.Linear():
                return self._linear(op)
            case ops.Depthwise():
                bias = np.zeros(op.x.channels) if op.bias is None else op.bias
                return {
                    "weight": self._address(op.weight),
                    "bias": self._address(bias),
                    "taps": self._taps(op.taps),
                }
            case ops.Normalize():
                return {"norm": self._norm(op.norm)}
            case ops.Attend():
                return self._attend(op)
            case ops.AttentionScores():
                return self._attend(op) | {"scored_heads": op.heads, "position": None, "bias": None}
            case ops.Activate():
                return {"activation": self._activation(op.activation)}
            case ops.Combine():
                return {"multiply": op.kind == "multiply"}
            case ops.Embed():
                halved = self._is_halved(op.table)
                return {"table": self._weight(op), "entries": op.table.outputs, "bf16": halved}
            case ops.Sample():
                return {"recent": self._state(op.recent), "end": op.end and self._state(op.end)}
            case ops.Concatenate():
                return {"by_rows": op.axis == "rows"}
            case ops.Pool():
                return {"kind": _REDUCTIONS.index(op.kind)}
            case ops.Load() | ops.Store():
                return {"state": self._state(op.state)}
        raise TypeError(f"the CPU back end has no {type(op).__name__} op")

    def _linear(self, op: ops.Linear) -> Description:
        matrix, format = op.weight, weight_format(op, self._precision, self._has_tiles)
        bias = np.zeros(matrix.outputs, np.float32) if matrix.bias is None else matrix.bias
        tiled = self._winograd(matrix.taps) if winograd.suits(op, format) else None
        taps = tiled["points"] if tiled else matrix.taps
        return {
            "format": FORMATS.index(format),
            "weight": self._weight(op),
            "panels": packing.panel_count(matrix.outputs, op.gated),
            "panel_bytes": packing.panel_bytes(taps, matrix.inputs, format),
            "bias": self._address(packing.to_panels(bias, op.gated)),
            "norm": self._norm(op.norm),
            "before": self._activation(op.before),
            "activation": self._activation(op.activation),
            "taps": self._taps(op.taps),
            "winograd": tiled,
        }

    def _winograd(self, taps: int) -> Description:
        to_points, _, to_outputs = winograd.transforms(taps)
        return {
            "points": len(to_outputs),
            "to_points": self._address(to_points),
            "to_outputs": self._address(to_outputs),
        }

    def _attend(self, op: ops.Attend | ops.AttentionScores) -> Description:
        place, attention = self._layout.caches[op.cache], op.attention
        return vars(attention) | vars(place) | {
            "format": FORMATS.index(place.format),
            "kv_heads": op.cache.heads,
            "head_size": op.cache.head_size,
            "window": op.cache.window or 0,
            "frequencies": self._address(attention.frequencies),
            "query_norm": self._norm(attention.query_norm),
            "key_norm": self._norm(attention.key_norm),
        }  # fmt: skip

    def _weight(self, op: ops.Linear | ops.Embed) -> int:
        return self._weights[self._recipe(op)[0]].ctypes.data

    def _state(self, state: ops.State | None) -> int:
        return 0 if state is None else self._layout.states[state]

    def _address(self, array: Array | None) -> int:
        if array is None:
            return 0
        self._kept.append(np.ascontiguousarray(array, np.float32))
        return self._kept[-1].ctypes.data

    def _norm(self, norm: ops.Norm | None) -> Description | None:
        if norm is None:
            return None
        gain, bias = self._address(norm.gain), self._address(norm.bias)
        return {"centred": norm.kind == "layer", "eps": norm.eps, "gain": gain, "bias": bias}

    def _activation(self, activation: ops.Activation | None) -> Description:
        if not isinstance(activation, ops.Snake):
            return {"function": _FUNCTIONS.index(activation), "frequency": 0, "gain": 0}
        return {
            "function": _FUNCTIONS.index("snake"),
            "frequency": self._address(activation.frequency),
            "gain": self._address(activation.gain),
        }

    def _taps(self, taps: ops.Taps | None) -> Description | None:
        if taps is None:
            return None
        padding = _PADDINGS.index(taps.padding)
        return vars(taps) | {"padding": padding, "history": self._state(taps.history)}
