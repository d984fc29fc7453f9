"""Qwen3-TTS on a CPU: beside upstream's package, in a batch of 8, and beside the floor.

From the repository's root, with upstream's environment as tools/record/qwen3.py describes it:

    python -m benchmarks.qwen3 --folder FOLDER --upstream THEIR_PYTHON --table

If FOLDER does not exist, random weights of the published 0.6B size are written there.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import sonant
from tests.models.qwen3.checkpoints import write_checkpoint

# Under the stand-in vocabulary, as many tokens as a sentence has under the real one.
TEXT = "The quick brown fox."
BATCH = 8
TABLE = [("0.6b", "int8"), ("0.6b", "int8,codec=int8"), ("0.6b", "int4")]
TABLE += [("1.7b", "int8"), ("1.7b", "int4")]


def ms_per_frame(engine, requests, frames):
    usual = {"language": "en", "max_frames": frames, "raw": True, "options": {"min_frames": frames}}
    began = time.monotonic()
    engine.generate_batch([sonant.Request(TEXT, seed=seed, **usual) for seed in range(requests)])
    return 1e3 * (time.monotonic() - began) / (requests * frames)


def report_of(*command):
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def compare(folder, upstream, frames, threads):
    if not folder.exists():
        write_checkpoint(folder, "0.6b-custom-voice", narrow=False)
    with sonant.load(folder, device="cpu", precision="int8", threads=threads) as engine:
        alone, batched = (ms_per_frame(engine, count, frames) for count in (1, BATCH))
    print(f"sonant, one stream  {alone:7.1f} ms a frame")
    print(f"sonant, batch of {BATCH}  {batched:7.1f} ms a frame: {alone / batched:.2f}x one stream")
    if upstream:
        script = Path(__file__).with_name("qwen3_upstream.py")
        report = report_of(upstream, script, folder, TEXT, frames, threads)
        theirs = 1e3 * report["wall_s"] / report["frames"]
        print(f"qwen-tts, fp32      {theirs:7.1f} ms a frame: sonant is {theirs / alone:.2f}x")


def print_table(threads):
    print("| Size | Precision | ms a frame | Times the floor | First audio, ms | Peak, MB | GB/s |")
    for size, precision in TABLE:
        report = report_of(
            *(sys.executable, "-m", "sonant", "bench", "--json", "--random-weights"),
            *("-m", f"qwen3-tts:{size}", "--precision", precision),
            *("--device", "cpu", "--threads", threads),
        )
        ms, floor = report["ms_per_frame"], report["floor_ms_per_frame"]
        rest = [f"{report[key]:.0f}" for key in ("first_audio_ms", "peak_mb", "read_gb_per_s")]
        cells = [size.upper(), f"`{precision}`", f"{ms:.0f}", f"{ms / floor:.2f}", *rest]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="a 0.6B CustomVoice checkpoint")
    parser.add_argument("--upstream", help="a Python that has qwen-tts; needs --folder")
    parser.add_argument("--table", action="store_true", help="every size and precision")
    parser.add_argument("--frames", type=int, default=24)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    if not arguments.folder and (arguments.upstream or not arguments.table):
        parser.error("pass --folder, or --table alone")
    if arguments.folder:
        compare(arguments.folder, arguments.upstream, arguments.frames, arguments.threads)
    if arguments.table:
        print_table(arguments.threads)


if __name__ == "__main__":
    main()
