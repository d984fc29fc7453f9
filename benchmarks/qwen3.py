"""Qwen3-TTS 0.6B: sonant beside the makers' package, and a batch of 8 beside one stream.

From the repository's root, with the makers' environment as tools/record/qwen3.py describes it:

    python -m benchmarks.qwen3 FOLDER --makers THEIR_PYTHON

If FOLDER does not exist, random weights of the published size are written there.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import sonant
from tests.models.qwen3.checkpoints import write_checkpoint

# Under the stand-in vocabulary, as many tokens as a sentence has under the real one.
TEXT = "The quick brown fox."
BATCH = 8


def ms_per_frame(engine, requests, frames):
    usual = {"language": "en", "max_frames": frames, "raw": True, "options": {"min_frames": frames}}
    began = time.monotonic()
    engine.generate_batch([sonant.Request(TEXT, seed=seed, **usual) for seed in range(requests)])
    return 1e3 * (time.monotonic() - began) / (requests * frames)


def makers_ms_per_frame(arguments):
    script = Path(__file__).with_name("qwen3_makers.py")
    command = [
        arguments.makers,
        script,
        arguments.folder,
        TEXT,
        arguments.frames,
        arguments.threads,
    ]
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    report = json.loads(output.splitlines()[-1])
    return 1e3 * report["wall_s"] / report["frames"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--makers", help="a Python that has qwen-tts")
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", default="int8")
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write_checkpoint(arguments.folder, "0.6b-custom-voice", narrow=False)

    machine = {"device": "cpu", "precision": arguments.precision, "threads": arguments.threads}
    with sonant.load(arguments.folder, **machine) as engine:
        alone, batched = (ms_per_frame(engine, count, arguments.frames) for count in (1, BATCH))
    print(f"sonant, one stream  {alone:7.1f} ms a frame")
    print(f"sonant, batch of {BATCH}  {batched:7.1f} ms a frame: {alone / batched:.2f}x one stream")
    if arguments.makers:
        theirs = makers_ms_per_frame(arguments)
        print(f"qwen-tts, fp32      {theirs:7.1f} ms a frame: sonant is {theirs / alone:.2f}x")


if __name__ == "__main__":
    main()
