"""Compares a converted checkpoint with its original: loading with warm caches, and a frame's time.

python -m benchmarks.checkpoints ORIGINAL CONVERTED [--threads N] [--rounds N]
"""

import argparse
import json
import subprocess
import sys
import time

TEXT = "The quick brown fox jumps over the lazy dog."
FRAMES = 32


def measure(model: str, threads: int) -> dict[str, float]:
    """In a new process, so that the load includes every import."""
    started = time.perf_counter()
    from sonant.engine.introspection import model_of
    from sonant.engine.loading import open_engine
    from sonant.models import registry

    with open_engine(lambda: registry.load_model(model, {}), "cpu", threads=threads) as engine:
        load_s = time.perf_counter() - started
        example = model_of(engine).example()
        engine.generate(TEXT, max_frames=2, raw=True, **example)  # This prepares the voice.
        started = time.perf_counter()
        speech = engine.generate(TEXT, seed=0, max_frames=FRAMES, raw=True, **example)
        frame_s = (time.perf_counter() - started) / speech.stats.frames
    return {"load_s": load_s, "frame_ms": 1000 * frame_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    if len(arguments.models) == 1:
        print(json.dumps(measure(arguments.models[0], arguments.threads)))
        return
    command = [sys.executable, "-m", __spec__.name, "--threads", str(arguments.threads)]
    runs = {model: [] for model in arguments.models}
    # The best round counts, so the first one, which may have to pack the weights, does not.
    for _ in range(arguments.rounds):
        for model, results in runs.items():
            results.append(json.loads(subprocess.check_output([*command, model])))
    for key in "load_s", "frame_ms":
        best = [min(result[key] for result in results) for results in runs.values()]
        for model, value in zip(runs, best, strict=True):
            print(f"{key:<9} {value:8.3f}  {value / best[0]:5.2f}x  {model}")


if __name__ == "__main__":
    main()
