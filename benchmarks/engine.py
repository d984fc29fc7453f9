"""The host's CPU time for each stream's frame, with a back end that does nothing.

python benchmarks/engine.py --streams 256

`core_us` is the core alone, given each stream's next sequence as its last one ends. `total_us` is a
whole process: the core, the front end and the asyncio clients.
"""

import argparse
import asyncio
import json
import time
from itertools import count
from random import Random

import numpy as np

from sonant import Engine, Request
from sonant.backends.base import Backend, Capacity, Runtime
from sonant.diagnostics.load import run_clients, typical_request
from sonant.engine.core.messages import Audio, Finished, Submission
from sonant.engine.introspection import first_sequence, loaded_model
from sonant.models.registry import load_random
from sonant.weights.precision import Precision


class NullCall:
    """As on a GPU, it is not ready when it is launched."""

    def __init__(self, outputs):
        self._outputs, self._asked = outputs, False

    def ready(self):
        asked, self._asked = self._asked, True
        return asked

    def result(self):
        return self._outputs


class NullRuntime(Runtime):
    """Gives frames that never end or loop, and audio that is never silent."""

    def __init__(self, programs, capacity):
        super().__init__(capacity, 0)
        self._programs, self._chance = programs, Random(0)
        rows, random = 2 * capacity.codec_steps, np.random.default_rng(0)

        def noise(name, value):
            shape = rows * value.rows, value.channels
            if value.dtype == "int32":
                return random.integers(1000, size=shape, dtype=np.int32)
            spread = random.standard_normal(shape, np.float32) / 10
            return np.full_like(spread, -99) if name == "signals" else spread

        self._noise = {
            name: {key: noise(key, value) for key, value in program.outputs.items()}
            for name, program in programs.items()
        }

    def run(self, program, batch, inputs):
        steps, first = int(np.sum(batch.steps)), self._chance.randrange(1000)
        outputs = {
            name: self._noise[program][name][first:][: value.count(steps, len(batch.slots))]
            for name, value in self._programs[program].outputs.items()
        }
        return NullCall(outputs)

    def _start(self, slot, parent, page_copy):
        pass


class NullBackend(Backend):
    name, auto_precision, joins_step_and_head = "null", "fp32", True

    def capacity(self, slots, kv_bytes):
        """A large GPU's."""
        sizes = {"prefill_steps": 1024, "codec_steps": 1024, "chunk_steps": 16}
        return Capacity(slots, 1 << 30, batch=512, any_chunk=True, **sizes)

    def load(self, programs, origin, precision, capacity):
        return NullRuntime(programs, capacity)

    def describe(self):
        return "nothing"

    def measure_rates(self):
        raise NotImplementedError


def core_alone(engine, streams, seconds):
    chance, frames = Random(0), 0
    requests = [Request(t, max_frames=n) for t, n in (typical_request(chance) for _ in range(99))]
    sequences = [first_sequence(engine, request) for request in requests]

    def submit(stream):
        connection.submit(Submission(stream, chance.choice(sequences), 1.0, guarded=True))

    def deliver(message):
        nonlocal frames
        if isinstance(message, Audio):
            frames += len(message.pcm)
        elif isinstance(message, Finished):
            connection.cancel(message.stream)
            submit(message.stream)

    connection = loaded_model(engine).connect(deliver)
    began = time.process_time()
    for stream in range(streams):
        submit(stream)
    time.sleep(seconds)
    connection.close()
    return 1e6 * (time.process_time() - began) / frames


def with_front_end(engine, streams, seconds):
    seeds, frames = count(), 0

    async def speak(text, most):
        nonlocal frames
        async with engine.astream(text, seed=next(seeds), max_frames=most) as stream:
            async for chunk in stream:
                yield len(chunk) / engine.sample_rate
        frames += stream.stats.frames

    began = time.process_time()
    asyncio.run(run_clients(speak, streams, seconds, listen=False))
    return 1e6 * (time.process_time() - began) / frames


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", default="pocket-tts")
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=4)
    given = parser.parse_args()
    model = load_random(given.model, {})
    with Engine(model, NullBackend(), Precision(), max(given.streams, 512), None) as engine:
        with_front_end(engine, given.streams, 0)  # Memory costs more when it is first touched.
        cases = {"core_us": core_alone, "total_us": with_front_end}
        print(
            json.dumps({k: run(engine, given.streams, given.seconds) for k, run in cases.items()})
        )


if __name__ == "__main__":
    main()
