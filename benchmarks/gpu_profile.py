"""Where the GPU's time goes: each program's graph replayed alone, kernel by kernel.

    python -m benchmarks.gpu_profile qwen3-tts:1.7b-custom-voice --streams 1 512

Kernels overlap, so each is charged from the end of the one before to its own end.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu import load
from sonant.backends.base import Batch
from sonant.diagnostics.speed import TEXT
from sonant.engine.introspection import first_sequence, loaded_model, model_of
from sonant.engine.request import Request

_POSITION = 100
_REPLAYS = 5
_PROMPT_STEPS = 32


def typical_feed(engine):
    """A real take's, since the sampler's time depends on its settings."""
    request = Request(TEXT, max_frames=2, **model_of(engine).example())
    return {"end_boost": np.zeros((1, 1), np.float32)} | first_sequence(
        engine, request
    ).all_inputs()


def kernel_times(runtime, name, program, feed, requests, steps):
    """Microseconds and launches in one call, by kernel and grid."""
    chance = np.random.default_rng(0)
    slots = [runtime.open(_POSITION + steps) for _ in range(requests)]
    batch = Batch(slots, [_POSITION] * requests, [steps] * requests)
    inputs = {}
    for key, value in program.inputs.items():
        draws = chance.random((value.count(steps * requests, requests), value.channels))
        inputs[key] = (draws * (64 if value.dtype == "int32" else 1)).astype(value.dtype)
        if program.stage == "frame" and key in feed:
            inputs[key][:] = feed[key][0]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(_REPLAYS):
            runtime.run(name, batch, inputs).result()
    for slot in slots:
        runtime.close(slot)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    kernels = sorted((e for e in events if e.get("cat") == "kernel"), key=lambda e: e["ts"])
    times, counts, end = Counter(), Counter(), 0
    for kernel in kernels:
        key = f"{kernel['name']} {kernel['args']['grid']}"
        start, end = max(kernel["ts"], end), max(kernel["ts"] + kernel["dur"], end)
        times[key] += (end - start) / _REPLAYS
        counts[key] += 1 / _REPLAYS
    return times, counts


def report(engine, streams, top):
    runtime, programs = loaded_model(engine).scheduler.runtime, model_of(engine).programs
    feed = typical_feed(engine)
    for name, program in programs.items():
        steps = {"frame": 1, "codec": min(streams, 16), "prefill": _PROMPT_STEPS}[program.stage]
        requests = max(streams // (steps if program.stage != "prefill" else 64), 1)
        times, counts = kernel_times(runtime, name, program, feed, requests, steps)
        print(
            f"{name}, {requests} x {steps}: {times.total():.0f} us in {counts.total():.0f} kernels"
        )
        for key, microseconds in times.most_common(top):
            print(f"  {microseconds:8.1f} us {counts[key]:4.0f} x {key}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 256])
    parser.add_argument("--top", type=int, default=8, help="kernels to list for each program")
    arguments = parser.parse_args()
    with load(arguments.model, arguments.precision)[0] as engine:
        for streams in arguments.streams:
            report(engine, streams, arguments.top)


if __name__ == "__main__":
    main()
