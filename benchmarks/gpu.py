"""A model on the GPU, loaded once: its speed with each number of streams, and its error.

    python benchmarks/gpu.py qwen3-tts:1.7b-custom-voice --streams 1 256 512 --check

Weights are random, at the published size. Each line of output is one JSON record.
"""

import argparse
import gc
import json
import time
from contextlib import nullcontext
from dataclasses import asdict

from sonant.diagnostics.accuracy import compare_with_fp32
from sonant.diagnostics.speed import measure
from sonant.engine.loading import open_engine, warm_up
from sonant.models import registry

_CHECKED_FRAMES = 8


def load(model, precision="auto", **limits):
    """A warm engine, and the seconds that took, importing PyTorch included."""
    began = time.monotonic()
    engine = open_engine(lambda: registry.load_random(model, {}), "cuda", precision, **limits)
    warm_up(engine)
    gc.freeze()  # As the server does.
    return engine, time.monotonic() - began


def speed(engine, streams, seconds):
    report = measure(lambda: nullcontext(engine), streams, seconds if streams > 1 else 1)
    return {key: value for key, value in report.items() if key != "load_s"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--streams", type=int, nargs="*", default=[1, 256, 512])
    parser.add_argument("--seconds", type=float, default=10, help="for each count of streams")
    parser.add_argument("--check", action="store_true", help="compare each part with fp32")
    arguments = parser.parse_args()
    engine, ready_s = load(arguments.model, arguments.precision)
    with engine:
        print(json.dumps({"model": engine.name, "ready_s": round(ready_s, 1)}), flush=True)
        for streams in arguments.streams:
            print(json.dumps(speed(engine, streams, arguments.seconds)), flush=True)
        for part in compare_with_fp32(engine, _CHECKED_FRAMES) if arguments.check else ():
            print(json.dumps(asdict(part)), flush=True)


if __name__ == "__main__":
    main()
