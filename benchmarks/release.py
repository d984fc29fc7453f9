"""One stream on the CPU, in turns with another installation of sonant. On random weights.

    python benchmarks/release.py OTHER_PYTHON qwen3-tts:0.6b --threads 2

Memory's speed drifts on a shared host, so both stay loaded, and their requests alternate.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

from sonant.diagnostics.speed import TEXT
from sonant.engine.loading import open_engine, warm_up
from sonant.models import registry


def serve(given):
    """Speaks once for each line of standard input."""
    model = registry.load_random(given.model, {})
    with open_engine(lambda: model, "cpu", given.precision, given.threads) as engine:
        warm_up(engine)
        for seed, _ in enumerate(sys.stdin):
            began = time.monotonic()
            stream = engine.stream(TEXT, seed=seed, max_frames=given.frames, **model.example())
            next(stream)
            first_audio_s = time.monotonic() - began
            list(stream)
            seconds = {"frame": stream.stats.wall_s, **stream.stats.stages}
            ms = {name: 1e3 * each / stream.stats.frames for name, each in seconds.items()}
            print(json.dumps(ms | {"first audio": 1e3 * first_audio_s}), flush=True)


def turn(server):
    print(file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def compare(given):
    def start(python):
        command = [python, __file__, *sys.argv[1:], "--serve"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with start(given.python) as other, start(sys.executable) as this:
        # The first round overlaps loading.
        _, *rounds = [(turn(other), turn(this)) for _ in range(given.rounds + 1)]
    print(f"{given.model + ', ms':<24}{'other':>8}{'this':>8}   ratio")
    for name in rounds[0][0]:
        theirs, ours = ([each[name] for each in side] for side in zip(*rounds, strict=True))
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        medians = "".join(f"{statistics.median(each):8.2f}" for each in (theirs, ours, ratios))
        print(f"{name:<24}{medians} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="one that has the other sonant")
    parser.add_argument("model")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--frames", type=int, default=100, help="in each request")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    serve(arguments) if arguments.serve else compare(arguments)
