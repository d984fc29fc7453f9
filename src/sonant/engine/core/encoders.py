"""Runs a model's encoders, to clone or to listen. They load on first use, being seldom needed."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sonant.arrays import Array
from sonant.backends.base import Backend, Batch, Capacity, Runtime
from sonant.backends.graph import Program
from sonant.engine.core.loop import Core, DeviceTask
from sonant.errors import OverloadedError, VoiceError
from sonant.models.base import Model, Segment
from sonant.weights.precision import Precision

_CAPACITY = Capacity(slots=1, kv_bytes=1 << 30, batch=1, prefill_steps=4096)
_FEWEST_STREAMS = 16


class Encoders:
    def __init__(self, model: Model[Any], backend: Backend, core: Core, requests: int) -> None:
        self._most_streams = max(requests, _FEWEST_STREAMS)
        self._model, self._backend, self._core = model, backend, core
        self._loaded: tuple[Runtime, Mapping[str, Program]] | None = None
        self._lock = threading.Lock()
        self._streams: dict[tuple[int, int], tuple[int, int]] = {}  # a slot and its steps so far

    def load(self) -> tuple[Runtime, Mapping[str, Program]]:
        with self._lock:
            if self._loaded is None:
                if (found := self._model.encoders()) is None:
                    raise VoiceError(f"{self._model.name} cannot clone a voice")
                live = self._model.dialogue and self._model.dialogue.live
                capacity = replace(_CAPACITY, slots=1 + self._most_streams) if live else _CAPACITY
                load = partial(self._backend.load, *found, Precision(), capacity)
                runtime = self._core.call(load) if self._backend.loads_on_core else load()
                self._loaded = runtime, found[0]
            return self._loaded

    def unload(self) -> None:
        self._loaded = None

    def encode(self, client: int, stream: int | None, clip: Segment) -> dict[str, Array]:
        """Calls with the same `stream` continue one another, until `close`."""
        runtime, programs = self.load()
        key = None if stream is None else (client, stream)
        return self._core.run(self._encode(runtime, programs[clip.program], clip, key))

    def close(self, client: int, stream: int | None) -> None:
        """On the core's thread. With no `stream`, it closes all of the client's."""
        for key in [k for k in self._streams if k[0] == client and stream in (None, k[1])]:
            slot, _ = self._streams.pop(key)
            if self._loaded:
                self._loaded[0].close(slot)

    def _encode(
        self, runtime: Runtime, program: Program, clip: Segment, key: tuple[int, int] | None
    ) -> DeviceTask[dict[str, Array]]:
        """Tasks run one at a time, so the one slot that streams leave is free for a whole clip."""
        if key and key not in self._streams and len(self._streams) >= self._most_streams:
            raise OverloadedError(
                f"{self._most_streams} live recordings are already open; try again"
            )
        known = self._streams.get(key) if key else None
        too_long = clip.steps > _CAPACITY.prefill_steps and not key
        slot, start = known or (None if too_long else runtime.open(_CAPACITY.positions), 0)
        if slot is None:
            raise VoiceError("the recording is too long to encode; use a shorter one")
        if key:
            self._streams[key] = slot, start + clip.steps
        try:
            results, done = [], 0
            while steps := clip.steps - done:
                steps = _CAPACITY.chunk(steps) if program.stage == "codec" else steps
                inputs = {k: clip.rows(k, v, done, steps) for k, v in program.inputs.items()}
                batch = Batch([slot], [start + done], [steps])
                results.append(runtime.run(clip.program, batch, inputs).result())
                done += steps
                yield
        finally:
            if not key:
                runtime.close(slot)
        return {name: np.concatenate([each[name] for each in results]) for name in program.outputs}
