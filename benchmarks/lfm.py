"""LFM2.5 and LFM3 Audio with random weights: speech beside the floor, and a reply's pace.

From the repository's root:

    python -m benchmarks.lfm --threads 2
"""

import argparse
import json
import subprocess
import sys
from functools import partial

from sonant.engine.loading import open_engine, warm_up
from sonant.models import registry

MODELS = ("lfm2-audio", "lfm3-audio")
# Three rounds of 6 tokens and 12 frames.
REPLY_STEPS = 54


def speech(model, device, threads):
    command = [sys.executable, "-m", "sonant", "bench", "--json", "--random-weights", "-m", model]
    command += ["--device", device, "--threads", str(threads)]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    ratio = report["ms_per_frame"] / report["floor_ms_per_frame"]
    figures = (report[name] for name in ("read_gb_per_s", "first_audio_ms", "peak_mb"))
    return [f"{report['ms_per_frame']:.1f}", f"{ratio:.2f}", *(f"{x:,.0f}" for x in figures)]


def pace(model, device, threads):
    with open_engine(partial(registry.load_random, model, {}), device, threads=threads) as engine:
        warm_up(engine)
        list(reply := engine.conversation(seed=0, max_steps=REPLY_STEPS).send("Hello."))
    stats = reply.stats
    return f"{(stats.wall_s - stats.first_audio_s) / stats.audio_s:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    print(
        "| Model | ms a frame | Times the floor | GB/s | First audio, ms | Peak, MB "
        "| Reply, s for each s |"
    )
    for name in given.models:
        settings = (name, given.device, given.threads)
        print("|", " | ".join([name, *speech(*settings), pace(*settings)]), "|", flush=True)
