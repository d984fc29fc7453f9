"""Runs a model's encoders, to clone or to listen. They load on first use, being seldom needed."""

import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from sonant.arrays import Array
from sonant.backends.base import Backend, Batch, Capacity, Runtime
from sonant.backends.graph import Program
from sonant.engine.core.loop import Core, DeviceTask, closed_error
from sonant.errors import OverloadedError, VoiceError
from sonant.models.base import Model, Segment
from sonant.weights.precision import Precision

_ONE_CLIP = Capacity(slots=1, kv_bytes=1 << 30, batch=1, prefill_steps=4096)
_FEWEST_STREAMS = 16
# Encoders run in fp32, so a longer call would hold up listeners.
_MOST_STEPS = 128


@dataclass(eq=False)
class _Job:
    clip: Segment
    later: list[str]  # programs
    stream: tuple[int, int] | None  # a client's, if the clip continues others
    slot: int = -1
    start: int = 0
    done: int = 0  # steps
    parts: list[dict[str, Array]] = field(default_factory=list)
    error: Exception | None = None

    def outputs(self) -> dict[str, Array]:
        return {name: np.concatenate([part[name] for part in self.parts]) for name in self.parts[0]}


class Encoders:
    """The clips of live streams share calls. Each has a device task, and the task whose turn it is
    takes the others' steps along with its own."""

    def __init__(
        self, model: Model[Any], backend: Backend, core: Core, requests: int, capacity: Capacity
    ) -> None:
        self._model, self._backend, self._core = model, backend, core
        self._most_streams, self._capacity = max(requests, _FEWEST_STREAMS), _ONE_CLIP
        if model.dialogue and model.dialogue.live:
            steps = min(capacity.codec_steps, _MOST_STEPS)
            self._capacity = replace(
                _ONE_CLIP,
                slots=1 + self._most_streams,
                batch=min(capacity.batch, steps),
                codec_steps=steps,
                chunk_steps=capacity.chunk_steps,
                any_chunk=capacity.any_chunk,
            )
        self._loaded: tuple[Runtime, Mapping[str, Program]] | None = None
        self._lock = threading.Lock()
        self._streams: dict[tuple[int, int], tuple[int, int]] = {}  # a slot and its steps so far
        self._live = deque[_Job]()

    def load(self) -> tuple[Runtime, Mapping[str, Program]]:
        with self._lock:
            if self._loaded is None:
                if (found := self._model.encoders()) is None:
                    raise VoiceError(f"{self._model.name} cannot clone a voice")
                load = partial(self._backend.load, *found, Precision(), self._capacity)
                runtime = self._core.call(load) if self._backend.loads_on_core else load()
                self._loaded = runtime, found[0]
            return self._loaded

    def unload(self) -> None:
        self._loaded = None

    def encode(
        self,
        client: int,
        stream: int | None,
        names: str | tuple[str, ...],
        inputs: Mapping[str, Array],
        steps: int,
    ) -> dict[str, Array]:
        """Calls with the same `stream` continue one another, until `close`."""
        runtime, programs = self.load()
        first, *later = [names] if isinstance(names, str) else names
        job = _Job(
            Segment(first, inputs, steps), later, None if stream is None else (client, stream)
        )
        if job.stream:
            self._core.post(self._join, runtime, job)
        self._core.run(self._encode(runtime, programs, job))
        return job.outputs()

    def close(self, client: int, stream: int | None) -> None:
        """On the core's thread. With no `stream`, it closes all of the client's."""
        for key in [k for k in self._streams if k[0] == client and stream in (None, k[1])]:
            slot, _ = self._streams.pop(key)
            for job in self._live:
                job.error = closed_error() if job.stream == key else job.error
            if self._loaded:
                self._loaded[0].close(slot)

    def _join(self, runtime: Runtime, job: _Job) -> None:
        assert job.stream
        new = job.stream not in self._streams and len(self._streams) < self._most_streams
        if new and (slot := runtime.open(_ONE_CLIP.positions)) is not None:
            self._streams[job.stream] = slot, 0
        if job.stream in self._streams:
            job.slot, job.start = self._streams[job.stream]
            self._streams[job.stream] = job.slot, job.start + job.clip.steps
        else:
            job.error = OverloadedError(
                f"{self._most_streams} live recordings are already open; try again"
            )
        self._live.append(job)

    def _encode(
        self, runtime: Runtime, programs: Mapping[str, Program], job: _Job
    ) -> DeviceTask[None]:
        """Tasks run one at a time, so the one slot that streams leave is free for a whole clip."""
        if not job.stream:
            too_long = job.clip.steps > _ONE_CLIP.prefill_steps
            if too_long or (slot := runtime.open(_ONE_CLIP.positions)) is None:
                raise VoiceError("the recording is too long to encode; use a shorter one")
            job.slot = slot
        try:
            while job.done < job.clip.steps and not job.error:
                self._run_batch(runtime, programs[job.clip.program], job)
                if job.done == job.clip.steps and job.later:
                    job.clip = Segment(job.later.pop(0), job.outputs(), job.done)
                    job.done, job.parts = 0, []
                if job.done < job.clip.steps:
                    yield
        finally:
            if job.stream:
                self._live.remove(job)
            else:
                runtime.close(job.slot)
        if job.error:
            raise job.error

    def _run_batch(self, runtime: Runtime, program: Program, first: _Job) -> None:
        capacity, work = self._capacity, {first: first.clip.steps}
        if program.stage == "codec":
            work, room = {}, capacity.codec_steps
            for job in dict.fromkeys([first, *self._live]):
                left = 0 if job.error else job.clip.steps - job.done
                if left and job.clip.program == first.clip.program and len(work) < capacity.batch:
                    if (room := room - capacity.chunk(left)) < 0:
                        break
                    work[job] = capacity.chunk(left)
        inputs = {
            name: np.concatenate([j.clip.rows(name, value, j.done, n) for j, n in work.items()])
            for name, value in program.inputs.items()
        }
        steps = list(work.values())
        batch = Batch([job.slot for job in work], [job.start + job.done for job in work], steps)
        try:
            outputs = runtime.run(first.clip.program, batch, inputs).result()
        except Exception as error:  # Their state is now unknown, so none of them can go on.
            for job in work:
                job.error = error
            return
        parts = {
            name: np.split(outputs[name], np.cumsum([value.count(n) for n in steps])[:-1])
            for name, value in program.outputs.items()
        }
        for index, job in enumerate(work):
            job.parts.append({name: rows[index] for name, rows in parts.items()})
            job.done += steps[index]
