"""Runs a model's encoders for cloning. They load on first use, since most requests need none."""

import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from sonant.arrays import Array
from sonant.backends.base import Backend, Batch, Capacity, Runtime
from sonant.backends.graph import Program
from sonant.engine.calls import part_of
from sonant.engine.device import DeviceThread, Errand
from sonant.errors import VoiceError
from sonant.models.base import Model, Segment
from sonant.weights.precision import Precision

_CAPACITY = Capacity(slots=1, kv_bytes=1 << 30, batch=1, prefill_steps=4096)


class Encoders:
    def __init__(self, model: Model[Any], backend: Backend, device: DeviceThread) -> None:
        self._model, self._backend, self._device = model, backend, device
        self._loaded: tuple[Runtime, Mapping[str, Program]] | None = None
        self._lock = threading.Lock()

    def load(self) -> tuple[Runtime, Mapping[str, Program]]:
        with self._lock:
            if self._loaded is None:
                if (found := self._model.encoders()) is None:
                    raise VoiceError(f"{self._model.name} cannot clone a voice")
                load = partial(self._backend.load, *found, Precision(), _CAPACITY)
                runtime = self._device.call(load) if self._backend.loads_ahead else load()
                self._loaded = runtime, found[0]
            return self._loaded

    def unload(self) -> None:
        self._loaded = None

    def __call__(self, name: str, inputs: Mapping[str, Array], steps: int) -> dict[str, Array]:
        runtime, programs = self.load()
        return self._device.run(_encode(runtime, programs[name], Segment(name, inputs, steps)))


def _encode(runtime: Runtime, program: Program, clip: Segment) -> Errand[dict[str, Array]]:
    """Errands run one at a time, so the one slot is free."""
    slot = runtime.open(_CAPACITY.positions)
    if slot is None or clip.steps > _CAPACITY.prefill_steps:
        raise VoiceError("the recording is too long to encode; use a shorter one")
    results, done = [], 0
    try:
        while steps := clip.steps - done:
            if program.stage == "codec":
                steps = 1 << min(steps, _CAPACITY.chunk_steps).bit_length() - 1
            inputs = {k: part_of(clip, k, v, done, steps) for k, v in program.inputs.items()}
            results.append(
                runtime.run(clip.program, Batch([slot], [done], [steps]), inputs).result()
            )
            done += steps
            yield
    finally:
        runtime.close(slot)
    return {name: np.concatenate([result[name] for result in results]) for name in program.outputs}
