"""Each op, for the rows of one request."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Array
from sonant.backends import ops
from sonant.weights.checkpoint import Matrix

Memory = dict[ops.State | ops.KvCache, Array]

_erf = np.vectorize(math.erf, otypes=[np.float32])
_FUNCTIONS: dict[ops.Function, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "exp": np.exp,
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "sin": np.sin,
    "cos": np.cos,
    "clamp": lambda x: np.clip(x, -1, 1),
}


def activate(x: Array, activation: ops.Activation | None) -> Array:
    if isinstance(activation, ops.Snake):
        return np.asarray(x + activation.gain * np.sin(activation.frequency * x) ** 2)
    return x if activation is None else _FUNCTIONS[activation](x)


def normalize(x: Array, norm: ops.Norm | None) -> Array:
    if norm is None:
        return x
    if norm.kind == "layer":
        x = x - x.mean(-1, keepdims=True)
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + norm.eps)
    x = x if norm.gain is None else x * norm.gain
    return np.asarray(x if norm.bias is None else x + norm.bias)


def rotate(x: Array, positions: Array, attention: ops.Attention) -> Array:
    if attention.frequencies is None:
        return x
    angles = positions.astype(np.float32)[:, None, None] * attention.frequencies
    half = x.shape[-1] // 2
    a, b = (np.s_[0::2], np.s_[1::2]) if attention.interleaved else (np.s_[:half], np.s_[half:])
    rotated = np.empty_like(x)
    rotated[..., a] = x[..., a] * np.cos(angles) - x[..., b] * np.sin(angles)
    rotated[..., b] = x[..., b] * np.cos(angles) + x[..., a] * np.sin(angles)
    return rotated


def class_weights(logits: Array, temperature: float, top_k: int, top_p: float) -> Array:
    if temperature == 0:
        return np.asarray(np.arange(len(logits)) == logits.argmax(), np.float64)
    weights = np.exp((logits - logits.max()).astype(np.float64) / temperature)
    if 0 < top_k < len(logits):
        weights[logits < np.sort(logits)[-top_k]] = 0
    if top_p < 1:
        above = (weights * (logits > logits[:, None])).sum(1)
        weights[above > top_p * weights.sum()] = 0
    return np.asarray(weights)


@dataclass
class Interpreter:
    values: dict[ops.Value, Array]
    matrices: Mapping[Matrix, Array]
    memory: Memory
    start: int

    def apply(self, op: ops.Op) -> Array:
        result: Array = getattr(self, f"_{type(op).__name__.lower()}")(op)
        return result

    def _optional(self, value: ops.Value | None, neutral: float) -> Array | float:
        return neutral if value is None else self.values[value]

    def _state(self, state: ops.State) -> Array:
        return self.memory.get(state, np.zeros((state.rows, state.channels), np.float32))

    def _gather_taps(self, x: Array, taps: ops.Taps) -> Array:
        """[output rows, taps, channels]"""
        if taps.padding.startswith("centred"):
            widths = ((taps.context // 2, taps.context - taps.context // 2), (0, 0))
            reflect = taps.padding == "centred_reflect"
            padded = np.pad(x, widths, "reflect") if reflect else np.pad(x, widths)
        elif self.start > 0 and taps.history is not None:
            padded = np.concatenate([self._state(taps.history), x])
        else:
            edge = x[:1] if taps.padding == "repeat" else np.zeros_like(x[:1])
            padded = np.concatenate([edge.repeat(taps.context, 0), x])
        if taps.history is not None:
            self.memory[taps.history] = padded[-taps.context :]
        rows = np.arange(0, len(x), taps.stride)[:, None] + np.arange(taps.count) * taps.dilation
        return np.asarray(padded[rows])

    def _constant(self, op: ops.Constant) -> Array:
        return op.row[None]

    def _linear(self, op: ops.Linear) -> Array:
        x = activate(normalize(self.values[op.x], op.norm), op.before)
        if op.taps is not None:
            x = self._gather_taps(x, op.taps)
        y = x.reshape(len(x), -1) @ self.matrices[op.weight].reshape(op.weight.outputs, -1).T
        if op.weight.bias is not None:
            y = y + op.weight.bias
        activated = activate(y[:, : op.out.channels], op.activation)
        y = activated * y[:, op.out.channels :] if op.gated else activated
        return np.asarray(y * self._optional(op.gate, 1) + self._optional(op.add, 0))

    def _depthwise(self, op: ops.Depthwise) -> Array:
        y = np.einsum("rtc,ptc->rpc", self._gather_taps(self.values[op.x], op.taps), op.weight)
        return np.asarray(y.reshape(-1, op.out.channels) + (0 if op.bias is None else op.bias))

    def _normalize(self, op: ops.Normalize) -> Array:
        y = normalize(self.values[op.x], op.norm) * (1 + self._optional(op.scale, 0))
        return np.asarray(y + self._optional(op.shift, 0) + self._optional(op.add, 0))

    def _attend(self, op: ops.Attend) -> Array:
        cache, attention = op.cache, op.attention
        x = self.values[op.x].reshape(-1, attention.heads + 2 * cache.heads, cache.head_size)
        first = self.start * op.x.rows if op.position is None else op.position
        positions = first + np.arange(len(x))
        queries, keys, values = np.split(x, [attention.heads, attention.heads + cache.heads], 1)
        queries = rotate(normalize(queries, attention.query_norm), positions, attention)
        keys = rotate(normalize(keys, attention.key_norm), positions, attention)
        stored = np.stack([keys, values])
        if first:
            stored = np.concatenate([self.memory[cache][:, :first], stored], 1)
        self.memory[cache] = stored

        keys, values = stored.repeat(attention.heads // cache.heads, 2).transpose(0, 2, 1, 3)
        scores = queries.swapaxes(0, 1) @ keys.swapaxes(1, 2) / math.sqrt(cache.head_size)
        age = positions[:, None] - np.arange(stored.shape[1])
        if op.bias is not None:
            bias = self.values[op.bias].reshape(len(x), attention.heads, -1).swapaxes(0, 1)
            scores = scores + np.take_along_axis(bias, bias.shape[2] // 2 - age[None], 2)
        if attention.causal:
            scores = np.where((age >= 0) & (age < (cache.window or np.inf)), scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        attended = weights / weights.sum(-1, keepdims=True) @ values
        return np.asarray(attended.swapaxes(0, 1).reshape(len(x), op.out.channels))

    def _attentionscores(self, op: ops.AttentionScores) -> Array:
        cache, attention, x = op.cache, op.attention, self.values[op.x]
        (first, count), heads = self.values[op.span][0], np.array(op.heads)
        position = np.array([self.start * op.x.rows + len(x) - 1])
        queries = x[-1:].reshape(1, -1, cache.head_size)[:, heads]
        queries = rotate(normalize(queries, attention.query_norm), position, attention)[0]
        kv_heads = heads // (attention.heads // cache.heads)
        keys = self.memory[cache][0, first : first + count][:, kv_heads]
        scores = np.einsum("hc,phc->hp", queries, keys) / math.sqrt(cache.head_size)
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        summed = (weights / weights.sum(-1, keepdims=True)).sum(0)
        return np.pad(summed, (0, op.out.channels - count))[None]

    def _activate(self, op: ops.Activate) -> Array:
        return activate(self.values[op.x], op.activation)

    def _combine(self, op: ops.Combine) -> Array:
        x, y = self.values[op.x], self.values[op.y].repeat(op.x.channels // op.y.channels, 1)
        return np.asarray(x + y if op.kind == "add" else x * y)

    def _embed(self, op: ops.Embed) -> Array:
        ids = self.values[op.ids]
        rows = ids + np.arange(op.ids.channels) * op.stride
        valid = (ids >= 0) & (rows < op.table.outputs)
        return np.asarray((self.matrices[op.table][rows * valid, 0] * valid[..., None]).sum(1))

    def _sample(self, op: ops.Sample) -> Array:
        logits = self.values[op.logits][0]
        temperature, top_k, top_p, penalty, draw, forced = self.values[op.settings][0]
        if op.recent is not None:
            scaled = np.where(logits > 0, logits / penalty, logits * penalty)
            penalised = logits - penalty if op.additive else scaled
            logits = np.where(self._state(op.recent)[0] > 0, penalised, logits)
        weights = class_weights(logits, temperature, int(top_k), top_p)
        if op.end is not None:
            on_top = logits.argmax() == len(logits) - 1
            self.memory[op.end] = np.array([[weights[-1] / weights.sum(), on_top]])
            weights = weights[:-1]
        if 0 <= forced < len(logits):
            chosen = int(forced)
        elif weights.any():
            chosen = int((weights.cumsum() > draw * weights.cumsum()[-1]).argmax())
        else:
            chosen = int(logits[: len(weights)].argmax())
        if op.recent is not None:
            self.memory[op.recent] = np.maximum(self._state(op.recent) - 1, 0)
            self.memory[op.recent][0, chosen] = op.memory
        return np.array([[chosen]])

    def _columns(self, op: ops.Columns) -> Array:
        return self.values[op.x][:, op.first : op.first + op.out.channels]

    def _reshape(self, op: ops.Reshape) -> Array:
        return self.values[op.x].reshape(-1, op.out.channels)

    def _concatenate(self, op: ops.Concatenate) -> Array:
        return np.concatenate([self.values[op.x], self.values[op.y]], int(op.axis == "channels"))

    def _pool(self, op: ops.Pool) -> Array:
        x = self.values[op.x]
        return x[-1:] if op.kind == "last" else np.asarray(getattr(x, op.kind)(0, keepdims=True))

    def _load(self, op: ops.Load) -> Array:
        return self._state(op.state)

    def _store(self, op: ops.Store) -> Array:
        self.memory[op.state] = self.values[op.x]
        return np.empty((1, 0))
