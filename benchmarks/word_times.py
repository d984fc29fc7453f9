"""What alignment heads and word times add to one stream's frame, on random weights.

python -m benchmarks.word_times --device cpu
"""

import argparse
import json
import statistics
import time
from functools import partial

from sonant.diagnostics.speed import TEXT
from sonant.engine.loading import open_engine
from sonant.models.registry import load_random


def frame_ms(engine, seed, word_timings):
    began = time.perf_counter()
    stream = engine.stream(TEXT, seed=seed, max_frames=80, word_timings=word_timings)
    for _ in stream:
        pass
    return 1e3 * (time.perf_counter() - began) / stream.stats.frames


def compare(plain, aligned, seconds):
    """The cases take turns, and each ratio is the median over those turns."""
    turns, until = [], time.monotonic() + seconds
    while len(turns) < 3 or time.monotonic() < until:
        cases = (plain, False), (aligned, False), (aligned, True)
        turns.append([frame_ms(engine, len(turns), timed) for engine, timed in cases])
    return {
        "turns": len(turns),
        "ms_without_heads": statistics.median(turn[0] for turn in turns),
        "with_heads": statistics.median(turn[1] / turn[0] for turn in turns),
        "with_word_times": statistics.median(turn[2] / turn[0] for turn in turns),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", default="pocket-tts")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=30)
    given = parser.parse_args()
    plain, aligned = (
        open_engine(partial(load_random, given.model, options), given.device, max_requests=2)
        for options in ({"alignment_heads": None}, {})
    )
    print(json.dumps(compare(plain, aligned, given.seconds)))


if __name__ == "__main__":
    main()
