"""A Pocket voice is a prompt's start: stored keys and values, or rows made from a clip."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sonant.arrays import Floats
from sonant.errors import ModelError, VoiceError
from sonant.layers.moshi import Transformer
from sonant.models.base import Segment
from sonant.weights.tensors import StoredTensor, open_tensors

_BLOCK_S = 0.02
_QUIET_DB = 35
_PAUSE_S = 0.08


def read_voice_file(path: Path, shape: Transformer) -> Segment:
    try:
        tensors = open_tensors(path)
    except ModelError as error:
        raise VoiceError(str(error)) from error
    if "audio_prompt" in tensors:
        program, name, rows = "prefill", "rows", _oldest_format(tensors["audio_prompt"], shape)
    elif any(name.endswith("self_attn/cache") for name in tensors):
        program, name, rows = "restore", "keys_and_values", _keys_and_values(tensors, shape)
    elif "layers.0.keys" in tensors:
        program, name, rows = "restore", "keys_and_values", _transformers_cache(tensors, shape)
    else:
        raise VoiceError(f"{path} is not a Pocket TTS voice file; pass one, or a recording")
    if rows is None:
        raise VoiceError(
            f"{path} was made for a model of another shape; clone the voice from its recording"
        )
    if not len(rows) or not np.isfinite(rows).all():
        raise VoiceError(f"{path} is damaged: it is empty or holds NaN; make or download it again")
    return Segment(program, {name: rows}, len(rows))


def _oldest_format(prompt: StoredTensor, shape: Transformer) -> Floats | None:
    return prompt.read()[0] if prompt.shape[::2] == (1, shape.d_model) else None


def _keys_and_values(tensors: Mapping[str, StoredTensor], shape: Transformer) -> Floats | None:
    if sum(name.endswith("/cache") for name in tensors) != shape.num_layers:
        return None
    layers, expected = [], (2, 1, shape.kv_heads, shape.head_size)
    for index in range(shape.num_layers):
        cache, offset, end = (
            tensors.get(f"transformer.layers.{index}.self_attn/{name}")
            for name in ("cache", "offset", "current_end")
        )
        if not cache or cache.shape[:2] + cache.shape[3:] != expected:
            return None
        # Older files give the count as a tensor's length. Positions past it may hold NaN.
        count = int(offset.read().sum()) if offset else end.read().size if end else cache.shape[2]
        layers.append(cache.read()[:, 0, : max(count, 0)].swapaxes(0, 1))
    if len({len(layer) for layer in layers}) > 1:
        return None
    width = 2 * shape.num_layers * shape.kv_heads * shape.head_size
    return np.concatenate(layers, 1).reshape(-1, width)


def _transformers_cache(tensors: Mapping[str, StoredTensor], shape: Transformer) -> Floats | None:
    """Each tensor is [1, heads, positions, size], with the keys' rotating pairs in two halves."""
    positions = tensors["layers.0.keys"].shape[2:3]
    expected, parts = (1, shape.kv_heads, *positions, shape.head_size), []
    names = [f"layers.{i}.{kind}" for i in range(shape.num_layers) for kind in ("keys", "values")]
    if set(names) != set(tensors) or any(tensor.shape != expected for tensor in tensors.values()):
        return None
    for name in names:
        rows = tensors[name].read()[0].swapaxes(0, 1)
        if name.endswith("keys"):
            rows = np.stack(np.split(rows, 2, -1), -1)
        parts.append(rows.reshape(len(rows), shape.kv_heads * shape.head_size))
    return np.concatenate(parts, 1)


def end_in_pause(audio: Floats, rate: int, frame_samples: int) -> Floats:
    """Training prompts end between two words. One that ends mid-word would be continued."""
    block = int(_BLOCK_S * rate)
    power = np.square(audio[: len(audio) // block * block]).reshape(-1, block).mean(1)
    loud = np.flatnonzero(power >= power.max() * 10 ** (-_QUIET_DB / 10))
    audio = audio[: (loud[-1] + 1) * block].copy()
    audio[-block:] *= np.linspace(1, 0, block, dtype=np.float32)
    pause = int(_PAUSE_S * rate)
    return np.pad(audio, (0, pause + -(len(audio) + pause) % frame_samples))
