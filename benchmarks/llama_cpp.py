"""One stream on the CPU, in turns with llama.cpp's `llama-tts`.

    python benchmarks/llama_cpp.py PATH/llama-tts pocket-tts NAME.gguf mmproj-NAME.gguf

Make the two files with llama.cpp's convert_hf_to_gguf.py, with and without --mmproj. sonant runs
the named model on random weights of the same size, since values do not change either's speed.
Arguments after -- go to llama-tts, such as the --tts-speaker-file that Pocket TTS needs.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from sonant.diagnostics.speed import TEXT

FRAMES = 100  # As `sonant bench` asks for.
TIMINGS = re.compile(r"generated ([1-9]\d*) frames.*generation (\S+)s \+ vocoder (\S+)s", re.DOTALL)


def theirs(given, output):
    """By its own clock. Its prefill is left out, since that has the voice or the system prompt,
    which sonant keeps between requests."""
    command = [given.binary, "-m", given.gguf, "-mm", given.mmproj, "-p", TEXT, "-o", output]
    command += ["-n", FRAMES, "-t", given.threads, "-ngl", 0, *given.more]
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    found = TIMINGS.search(ran.stderr)
    if not found:
        sys.exit(f"llama-tts made no speech:\n{ran.stderr[-2000:]}")
    return 1e3 * (float(found[2]) + float(found[3])) / int(found[1])


def ours(given):
    command = [sys.executable, "-m", "sonant", "bench", "--json", "--random-weights"]
    command += ["-m", given.model, "--device", "cpu", "--precision", given.precision]
    command += ["--threads", str(given.threads), "--seconds", "2"]
    return json.loads(subprocess.check_output(command))["ms_per_frame"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary", type=Path, help="llama-tts")
    parser.add_argument("model", help="sonant's name for it")
    parser.add_argument("gguf", type=Path)
    parser.add_argument("mmproj", type=Path)
    parser.add_argument("more", nargs="*", help="for llama-tts")
    parser.add_argument("--precision", default="int8", help="sonant's, to match the files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [(theirs(given, Path(scratch, "a.wav")), ours(given)) for _ in range(given.rounds)]
    peer, own = map(statistics.median, zip(*rounds, strict=True))
    print(f"llama.cpp {peer:.1f} ms a frame, sonant {own:.1f}: {peer / own:.1f} times the speed")


if __name__ == "__main__":
    main()
