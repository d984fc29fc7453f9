"""sonant on MLX beside its CPU back end and mlx-audio, as Markdown to paste into a report.

    pip install ".[mlx]" mlx-audio==0.6.5
    python benchmarks/mlx_speed.py

Weights are random, at the published sizes, so nothing is downloaded. Each row is a process of its
own with a time limit, and one that fails says why. The caches are temporary. MLX rows run twice:
the first run starts with empty caches and gives only its time to be ready.
"""

import argparse
import asyncio
import json
import logging
import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from itertools import count, product
from logging.handlers import BufferingHandler
from pathlib import Path

ROOT = Path(__file__).parents[1]
POCKET, QWEN3, MAYA2 = MODELS = "pocket-tts", "qwen3-tts:0.6b", "maya2"
TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back home to sleep."
LISTENERS = 8
COLUMNS = {
    "frame_ms": "Frame, ms",
    "head_ms": "Head, ms",
    "first_audio_ms": "First audio, ms",
    "latest_audio_ms": f"{LISTENERS} listeners: latest first audio, ms",
    "underruns": "Underruns",
    "cold_ready_s": "Ready, cold, s",
    "cold_kernels_s": "Of which MLX's kernels, s",
    "ready_s": "Ready, warm, s",
    "tracing_s": "Of which tracing, s",
}
_RUNS = 3


def measure(name, device, precision, frames, seconds):
    """One stream, and then listeners who join it. Release 0.1.0 can run this too."""
    from sonant.diagnostics.load import run_clients
    from sonant.engine.loading import open_engine, warm_up
    from sonant.models import registry

    logging.getLogger("sonant").setLevel(logging.DEBUG)
    logging.getLogger("sonant").addHandler(log := BufferingHandler(10_000))
    began, model = time.monotonic(), registry.load_random(name, {})
    with open_engine(lambda: model, device, precision, max_requests=16) as engine:
        warm_up(engine)
        figures, seeds, runs = {"ready_s": time.monotonic() - began}, count(), []
        for record in log.buffer:
            if str(record.msg).startswith("MLX traced"):
                _, figures["tracing_s"], figures["kernels_s"] = record.args

        def options(frames):
            return {"seed": next(seeds), "max_frames": frames, **model.example()}

        for _ in range(_RUNS):
            asked_at, stream = time.monotonic(), engine.stream(TEXT, **options(frames))
            first_s, *_ = (time.monotonic() - asked_at for _ in stream)
            runs.append((stream.stats.wall_s / stream.stats.frames, first_s))
        milliseconds = (1e3 * statistics.median(column) for column in zip(*runs, strict=True))
        figures |= zip(("frame_ms", "first_audio_ms"), milliseconds, strict=True)

        async def speak(text, frames):
            async with engine.astream(text, **options(frames)) as stream:
                async for chunk in stream:
                    yield len(chunk) / engine.sample_rate

        if seconds:
            heard = asyncio.run(run_clients(speak, LISTENERS, seconds, listen=True))
            figures |= {"latest_audio_ms": heard.first_audio_ms(100), "underruns": heard.underruns}
    return figures | ({"head_ms": head_ms(model, precision, frames)} if device == "mlx" else {})


def head_ms(model, precision, frames):
    """Alone, since in an engine its time overlaps the backbone's."""
    from mlx_operations import usual_inputs

    from sonant.backends.base import Batch, Capacity
    from sonant.backends.mlx import MlxBackend
    from sonant.weights.precision import parse_precision

    head, formats = model.programs["head"], parse_precision(precision, auto="", fast_codec="fp32")
    runtime = MlxBackend().load({"head": head}, model.origin, formats, Capacity(1, 1 << 20))
    batch, inputs = Batch([runtime.open(1)], [0], [1]), usual_inputs(head, 1, 1)
    seconds = timeit.repeat(
        lambda: runtime.run("head", batch, inputs).result(), number=1, repeat=frames
    )
    return 1e3 * statistics.median(seconds)


class Runner:
    """Runs processes that share temporary caches of packed weights and CUDA kernels."""

    def __init__(self, folder, given):
        self.given, self.folder = given, folder
        # Making a back end has put sonant's settings for MLX here, so the others get them too.
        self.environment = os.environ | {
            "SONANT_HOME": f"{folder}/sonant",
            "MLX_PTX_CACHE_DIR": f"{folder}/kernels",
        }

    def run(self, *command):
        """The JSON on its last line, or its seconds if it prints none, or why it failed."""
        began = time.monotonic()
        try:
            ended = subprocess.run(
                list(map(str, command)),
                env=self.environment,
                timeout=self.given.limit,
                capture_output=True,
                text=True,
            )
        except subprocess.TimeoutExpired:
            return {"error": f"did not end within {self.given.limit:.0f} s"}
        if ended.returncode:
            last = ended.stderr.strip().splitlines()[-1:] or [f"exit status {ended.returncode}"]
            return {"error": last[0][:200].replace("|", "/")}
        last = ended.stdout.strip().rpartition("\n")[2]
        return json.loads(last) if last.startswith("{") else {"ready_s": time.monotonic() - began}

    def twice(self, *command):
        cold, warm = self.run(*command), self.run(*command)
        return {f"cold_{key}": value for key, value in cold.items()} | warm

    def sonant(self, python, device, model, precision):
        # Only Pocket TTS is expected to keep up with all the listeners on every machine.
        seconds = 0 if model in (QWEN3, MAYA2) else self.given.seconds
        settings = json.dumps([model, device, precision, self.given.frames, seconds])
        run = self.twice if device == "mlx" else self.run
        return run(python, __file__, "--measure", settings)

    def peer(self, model, precision):
        script = ROOT / "benchmarks/peers/mlx_audio_peer.py"
        return self.run(self.given.peer, script, model, precision, self.given.frames)

    def say(self, python):
        options = "-m", "tiny", "--device", "mlx", "-o", f"{self.folder}/hello.wav"
        return self.twice(python, "-m", "sonant", "say", "Hello there.", *options)


def jobs(given):
    """Each row's model, precision and engine, and how a `Runner` measures it."""
    releases = {"mlx": sys.executable} | ({"baseline": given.baseline} if given.baseline else {})
    for model, precision in product(given.models, given.precisions):
        for label, python in releases.items():
            yield (model, precision, label), Runner.sonant, (python, "mlx", model, precision)
        if not given.no_cpu:
            yield (
                (model, precision, "cpu"),
                Runner.sonant,
                (sys.executable, "cpu", model, precision),
            )
        if model in (QWEN3, MAYA2):
            yield (model, precision, "mlx-audio"), Runner.peer, (model, precision)
    for label, python in releases.items():
        yield ("`say` with tiny", "int8", label), Runner.say, (python,)


def targets(rows):
    """Each that was asked for, as a line that says whether it was met."""

    def figure(model, precision, engine, key):
        return rows.get((model, precision, engine), {}).get(key, math.nan)

    def line(claim, value, target, met):
        verdict = (
            "not measured" if math.isnan(value) else f"{value:.2f}, {'met' if met else 'MISSED'}"
        )
        return f"- {claim} (target {target}): {verdict}"

    for case in dict.fromkeys(row[:2] for row in rows):
        name = " in ".join(case)
        if case[0] in (QWEN3, MAYA2):
            ratio = figure(*case, "mlx-audio", "frame_ms") / figure(*case, "mlx", "frame_ms")
            yield line(f"{name}, times as fast as mlx-audio", ratio, "4 or more", ratio >= 4)
        if case[0] == MAYA2 and (*case, "baseline") in rows:
            share = figure(*case, "mlx", "head_ms") / figure(*case, "baseline", "head_ms")
            yield line(
                f"{name}, head's time over the baseline's", share, "0.5 or less", share <= 0.5
            )
        if case[0] == POCKET:
            latest, underruns = (figure(*case, "mlx", k) for k in ("latest_audio_ms", "underruns"))
            yield line(f"{name}, latest first audio in ms", latest, "300 or less", latest <= 300)
            yield line(f"{name}, underruns", underruns, "none", underruns == 0)


def run_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "accept", "-k", "mlx and not test_mlx"]
    fused = os.environ | {"SONANT_TEST_MLX_FUSED": "1"}
    ended = subprocess.run(command, cwd=ROOT, env=fused, capture_output=True, text=True)
    lines = (ended.stdout or ended.stderr).strip().splitlines()
    return [f"- {line}" for line in lines[:-1] if line.startswith("FAILED")] + [
        f"- The op table and parity tests: {lines[-1]}"
    ]


def report(given):
    import mlx.core as mx

    import sonant
    from sonant.backends.mlx import MlxBackend

    print(f"sonant {sonant.__version__}; {MlxBackend().describe()}; MLX {mx.__version__}")
    print(f"{platform.platform()}; {os.cpu_count()} cores; {given.frames} frames of 80 ms\n")
    print(f"| Model | Precision | Engine | {' | '.join(COLUMNS.values())} | Notes |")
    print("|---" * (len(COLUMNS) + 4) + "|")
    rows = {}
    for row, measure_row, arguments in jobs(given):
        with tempfile.TemporaryDirectory() as folder:
            found = rows[row] = measure_row(Runner(folder, given), *arguments)
        cells = [f"{round(found[key], 1)}" if key in found else "" for key in COLUMNS]
        notes = [
            f"{key}: {found[key]}" for key in ("version", "cold_error", "error") if key in found
        ]
        print(f"| {' | '.join([*row, *cells, '; '.join(notes)])} |", flush=True)
    print("", *targets(rows), sep="\n", flush=True)
    if given.tests:
        print(*run_tests(), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--precisions", nargs="+", default=["int8"], choices=["int8", "bf16"])
    parser.add_argument("--peer", metavar="PYTHON", default=sys.executable, help="has mlx-audio")
    parser.add_argument("--baseline", metavar="PYTHON", help="has another release of sonant")
    parser.add_argument("--no-cpu", action="store_true", help="leave out the CPU back end")
    parser.add_argument("--tests", action="store_true", help="also run the op table and parity")
    parser.add_argument("--frames", type=int, default=50, help="in one stream's request")
    parser.add_argument("--seconds", type=float, default=10, help="that listeners keep asking")
    parser.add_argument("--limit", type=float, default=600, help="seconds for each process")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        print(json.dumps(measure(*given.measure)))
    else:
        report(given)


if __name__ == "__main__":
    main()
