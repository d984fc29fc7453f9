"""Where a CPU frame's time goes, by program and by op shape, beside the floor. On random weights.

    python benchmarks/cpu_profile.py maya2 --threads 2

The floor takes the best of the probe's trials after each request. On a shared host that best is
rare, so single trials also run between the frames, and give the bandwidth that those frames had.
A tiled convolution's bytes and multiply-adds are counted as those of a direct one. The codec is not
overlapped with the frames, so that each op's time is its own.
"""

import argparse
import statistics
import time
from collections import Counter, defaultdict
from functools import partial

import numpy as np

from sonant.backends import ops
from sonant.backends.base import Completed
from sonant.backends.cpu import CpuBackend
from sonant.backends.cpu.memory import aligned_zeros
from sonant.backends.cpu.packing import panel_bytes, panel_count
from sonant.diagnostics.floor import floor_seconds
from sonant.diagnostics.speed import TEXT
from sonant.engine.api import Engine
from sonant.engine.loading import warm_up
from sonant.models import registry
from sonant.weights.precision import parse_precision

PROBE_EVERY_S = 0.15
PROBE_BYTES = 512 << 20
FLOOR_STAGES = {"step": "backbone", "head": "head", "codec": "codec"}


class WatchedBackend(CpuBackend):
    """Counts the calls, requests and steps of each program, and probes memory between them."""

    def __init__(self, threads):
        super().__init__(threads)
        self.runtime, self.counts, self.trials = None, defaultdict(Counter), []
        self.probing_s = self.probed_at = 0
        self._memory = aligned_zeros(1, PROBE_BYTES)
        self._memory[:] = 1

    def load(self, *arguments):
        runtime = super().load(*arguments)
        if self.runtime is None:  # Any later one holds encoders.
            self.runtime, runtime.run = runtime, partial(self._watch, runtime.run)
        return runtime

    def describe(self):
        return f"{super().describe()}, reading {self._device.reading or 'both ways'}"

    def _watch(self, run, name, batch, inputs):
        self.counts[name].update(calls=1, requests=len(batch.slots), steps=int(sum(batch.steps)))
        if name == "step" and (now := time.monotonic()) > self.probed_at + PROBE_EVERY_S:
            self.trials.append(self._device.bytes_per_second(self._memory, trials=1))
            self.probed_at = time.monotonic()
            self.probing_s += self.probed_at - now
        return Completed(run(name, batch, inputs).result())


def work_of(op, counts, precision, backend):
    """An op's shape, and the weight bytes and multiply-adds of all its calls."""
    rows = op.out.count(counts["steps"], counts["requests"])
    name = f"{type(op).__name__} {rows / counts['calls']:.0f} x"
    if not isinstance(op, ops.Linear):
        return f"{name} {op.out.channels}", 0, 0
    w, format = op.weight, backend.matmul_work(op, precision)[0]
    size = panel_count(w.outputs, op.gated) * panel_bytes(w.taps, w.inputs, format)
    inputs = f"{w.taps}*{w.inputs}" if w.taps > 1 else w.inputs
    shape = f"{name} {inputs} -> {w.outputs} {format}"
    return shape, size * counts["calls"], rows * w.size


def print_line(label, count, totals, frames, note=""):
    seconds, size, multiply_adds = totals
    rates = f"{size / frames / 1e6:8.1f}{size / seconds / 1e9:7.1f}"
    rates += f"{multiply_adds / seconds / 1e9:8.1f}"
    print(f"{label:<44}{count:>5}{1e3 * seconds / frames:8.2f}{rates if size else '':<23}{note}")


def print_program(name, shapes, frames, floor, least_share):
    total = sum(map(sum, shapes.values()))
    note = f"  floor {1e3 * floor:.2f} ms" if floor else ""
    print_line(name, sum(map(len, shapes.values())), total, frames, note)
    for shape, each in sorted(shapes.items(), key=lambda item: -sum(item[1])[0]):
        if sum(each)[0] >= least_share * total[0]:
            print_line(f"  {shape}", len(each), sum(each), frames)


def median_rates(probes):
    return sorted(probes, key=lambda rates: rates.bytes_per_s)[len(probes) // 2]


def print_summary(ms, floor_at, probes, sustained):
    print("ms a frame:", *(f"{each:.2f}" for each in ms))
    print("best GB/s:", *(f"{each.bytes_per_s / 1e9:.1f}" for each in probes))
    print("best GMAC/s:", *(f"{each.multiply_adds_per_s / 1e9:.0f}" for each in probes))
    best = median_rates(probes)
    uncached = best._replace(bytes_per_s=sustained, reread_bytes_per_s={})
    for label, rates in {"best": best, "sustained": uncached}.items():
        floor_ms = 1e3 * sum(floor_at(rates).values())
        print(
            f"floor at the {label} {rates.bytes_per_s / 1e9:.1f} GB/s: {floor_ms:.2f} ms. "
            f"The mean frame is {statistics.mean(ms) / floor_ms:.2f} times that"
        )


def profile(name, precision, threads, rounds, frames, least_share):
    model, backend = registry.load_random(name, {}), WatchedBackend(threads)
    fast_codec = backend.fast_codec(model.programs.values())
    formats = parse_precision(precision, auto=backend.auto_precision, fast_codec=fast_codec)
    ms, probes, made = [], [], 0
    with Engine(model, backend, formats, 1, None) as engine:
        warm_up(engine)
        before = {program: dict(backend.runtime.profile(program)) for program in model.programs}
        backend.counts.clear()
        backend.trials.clear()
        backend.probed_at = 0  # So that even a short run has one trial.
        for seed in range(rounds):
            backend.probing_s = 0
            stream = engine.stream(TEXT, seed=seed, max_frames=frames, **model.example())
            list(stream)
            made += stream.stats.frames
            ms.append(1e3 * (stream.stats.wall_s - backend.probing_s) / stream.stats.frames)
            probes.append(backend.measure_rates())

    floor_at = partial(floor_seconds, model.programs, formats, frames / 2, backend)
    floors = floor_at(median_rates(probes))
    print(f"{name}, {formats}, {backend.describe()}")
    print(f"{'For each frame':<44}{'ops':>5}{'ms':>8}{'MB':>8}{'GB/s':>7}{'GMAC/s':>8}")
    for program, counts in backend.counts.items():
        shapes = defaultdict(list)
        for op, seconds in backend.runtime.profile(program):
            shape, *work = work_of(op, counts, formats, backend)
            shapes[shape].append(np.array([seconds - before[program].get(op, 0), *work]))
        print_program(program, shapes, made, floors.get(FLOOR_STAGES.get(program)), least_share)
    print_summary(ms, floor_at, probes, statistics.harmonic_mean(backend.trials))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", metavar="model")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--frames", type=int, default=100, help="in each round")
    parser.add_argument("--least-share", type=float, default=0.01, help="of a program, to be shown")
    profile(**vars(parser.parse_args()))
