"""Runs a model's encoders, to clone or to listen. They load on first use, being seldom needed."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sonant.arrays import Array
from sonant.backends.base import Backend, Batch, Capacity, Runtime
from sonant.backends.graph import Program
from sonant.engine.calls import part_of
from sonant.engine.device import DeviceThread, Errand
from sonant.errors import OverloadedError, VoiceError
from sonant.models.base import Encode, Model, Segment
from sonant.weights.precision import Precision

_CAPACITY = Capacity(slots=1, kv_bytes=1 << 30, batch=1, prefill_steps=4096)
_STREAMS = 16


class Encoders:
    def __init__(self, model: Model[Any], backend: Backend, device: DeviceThread) -> None:
        self._model, self._backend, self._device = model, backend, device
        self._loaded: tuple[Runtime, Mapping[str, Program]] | None = None
        self._lock = threading.Lock()
        self._abandoned: list[int] = []  # the slots of streams that have ended

    def load(self) -> tuple[Runtime, Mapping[str, Program]]:
        with self._lock:
            if self._loaded is None:
                if (found := self._model.encoders()) is None:
                    raise VoiceError(f"{self._model.name} cannot clone a voice")
                live = self._model.dialogue and self._model.dialogue.live
                capacity = replace(_CAPACITY, slots=1 + _STREAMS) if live else _CAPACITY
                load = partial(self._backend.load, *found, Precision(), capacity)
                runtime = self._device.call(load) if self._backend.loads_ahead else load()
                self._loaded = runtime, found[0]
            return self._loaded

    def unload(self) -> None:
        self._loaded = None

    def __call__(self, name: str, inputs: Mapping[str, Array], steps: int) -> dict[str, Array]:
        runtime, programs = self.load()
        return self._device.run(_encode_clip(runtime, programs[name], Segment(name, inputs, steps)))

    @contextmanager
    def stream(self) -> Iterator[Encode]:
        """Its calls continue one another."""
        runtime, programs = self.load()
        slot, done = self._device.call(partial(self._open_stream, runtime)), 0

        def encode(name: str, inputs: Mapping[str, Array], steps: int) -> dict[str, Array]:
            nonlocal done
            errand = _encode(runtime, programs[name], Segment(name, inputs, steps), slot, done)
            done += steps
            return self._device.run(errand)

        try:
            yield encode
        finally:
            self._abandoned.append(slot)  # This may run on any thread, so it cannot wait.

    def _open_stream(self, runtime: Runtime) -> int:
        while self._abandoned:
            runtime.close(self._abandoned.pop())
        full = runtime.slots.slots_in_use >= _STREAMS
        if full or (slot := runtime.open(_CAPACITY.positions)) is None:
            raise OverloadedError(f"{_STREAMS} live transcriptions are already open; try again")
        return slot


def _encode_clip(runtime: Runtime, program: Program, clip: Segment) -> Errand[dict[str, Array]]:
    """Errands run one at a time, so the one slot that streams leave is free."""
    if clip.steps > _CAPACITY.prefill_steps or (slot := runtime.open(_CAPACITY.positions)) is None:
        raise VoiceError("the recording is too long to encode; use a shorter one")
    try:
        return (yield from _encode(runtime, program, clip, slot, 0))
    finally:
        runtime.close(slot)


def _encode(
    runtime: Runtime, program: Program, clip: Segment, slot: int, start: int
) -> Errand[dict[str, Array]]:
    results, done = [], 0
    while steps := clip.steps - done:
        if program.stage == "codec":
            steps = _CAPACITY.chunk(steps)
        inputs = {k: part_of(clip, k, v, done, steps) for k, v in program.inputs.items()}
        batch = Batch([slot], [start + done], [steps])
        results.append(runtime.run(clip.program, batch, inputs).result())
        done += steps
        yield
    return {name: np.concatenate([result[name] for result in results]) for name in program.outputs}
