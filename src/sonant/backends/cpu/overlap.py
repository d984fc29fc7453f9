"""Holds a lone request's codec call back, so that native/overlap.h runs it with the next frames."""

import time
from dataclasses import dataclass

from sonant.arrays import Array
from sonant.backends.base import Batch, Completed, Pending
from sonant.backends.cpu import _native
from sonant.weights.precision import Precision

# Overlapped ops are claimed from one counter, and the small ones run on one thread.
_MOST_THREADS = 4

Outputs = dict[str, Array]


@dataclass(frozen=True)
class _Frame(Completed):
    seconds: float  # Without the codec's part.


@dataclass
class _Codec:
    run: _native.Run
    outputs: Outputs
    memory: object  # All that the run points to.
    seconds: float = 0  # Without the frames' part.
    advanced: bool = True

    def ready(self) -> bool:
        """If no frame has come since it was last asked, none may be coming, so it runs alone."""
        if not self.advanced:
            self.result()
        self.advanced = False
        return self.run.done

    def result(self) -> Outputs:
        if not self.run.done:
            began = time.monotonic()
            self.run.finish()
            self.seconds += time.monotonic() - began
        return self.outputs


class Overlap:
    def __init__(
        self, device: _native.Device, precision: Precision, full_chunk: int, memory: object
    ) -> None:
        self._device, self._codec_device = device, device.twin()
        self._full_chunk, self._memory = full_chunk, memory
        int16 = precision.codec == "int16" and not device.has_tiles
        self._possible = int16 and device.threads <= _MOST_THREADS
        self._codec: _Codec | None = None
        self._chunk_end: tuple[int, int] | None = None  # slot and step
        self._seconds_alone: dict[_native.Program, float] = {}

    def run_codec(
        self, program: _native.Program, batch: Batch, given: _native.Arguments, outputs: Outputs
    ) -> Pending:
        self.finish()
        run = _native.Run(program, self._codec_device, given)
        if self._can_wait(batch):
            self._codec = _Codec(run, outputs, (self._codec_device, self._memory))
            return self._codec
        run.finish()
        return Completed(outputs)

    def run_frame(
        self, program: _native.Program, given: _native.Arguments, outputs: Outputs
    ) -> Pending:
        """A frame is charged what it last took alone, and the codec the rest of their time."""
        codec = self._codec if self._codec and not self._codec.run.done else None
        began = time.monotonic()
        program.run(self._device, given, codec.run if codec else None)
        elapsed = time.monotonic() - began
        if codec is None:
            self._seconds_alone[program] = elapsed
            return Completed(outputs)
        own = min(self._seconds_alone.get(program, elapsed), elapsed)
        codec.seconds += elapsed - own
        codec.advanced = True
        return _Frame(outputs, own)

    def finish(self) -> None:
        if self._codec:
            self._codec.result()
            self._codec = None

    def _can_wait(self, batch: Batch) -> bool:
        """Overlapping delays a chunk by a frame or two. That is safe for a lone request's full
        chunk after another full one, which its listener still has to play."""
        slot, start, steps = (int(column[0]) for column in batch)
        full = len(batch.slots) == 1 and steps == self._full_chunk
        follows = full and self._chunk_end == (slot, start)
        self._chunk_end = (slot, start + steps) if full else None
        return self._possible and follows
