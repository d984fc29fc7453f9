"""Pocket TTS on the CPU beside `ptts` and upstream's command, taking turns in one run.

    PEERS/bin/python benchmarks/peers/pocket_oracle.py write DIR --tokenizer tokenizer.model
    python benchmarks/pocket.py DIR --peers PEERS

PEERS is an environment with `pocket-tts==4.0.1`, `ptts==0.4.2` and `tokenizers<1`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def figures(*command):
    return json.loads(subprocess.check_output(list(map(str, command))))


def seconds(*command):
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - began


def one_round(folder, peers, output):
    sonant = sys.executable, "-m", "sonant"
    model = "-m", folder, "--device", "cpu", "--threads", 2
    ours = figures(*sonant, "bench", *model, "--seconds", 3, "--json")
    peer = figures(peers / "bin/python", Path(__file__).parent / "peers/ptts_peer.py", folder)
    # Random weights never end, so both are told to end as early as they can.
    say = "say", "Hello world.", "-o", output, "--raw", "--set", "eos_threshold=-99"
    generate = "generate", "--text", "Hello world.", "--output-path", output, "--eos-threshold=-99"
    files = "--config", folder / "config.yaml", "--voice", folder / "voice.safetensors"
    kept = "ms_per_frame", "first_audio_ms", "floor_ms_per_frame", "peak_mb"
    return {
        **{name: ours[name] for name in kept},
        **{f"{name}_ms": value for name, value in ours["stage_ms_per_frame"].items()},
        "ptts_ms_per_frame": peer["ms_per_frame"],
        "ptts_first_audio_ms": peer["first_audio_ms"],
        "say_s": seconds(*sonant, *say, *model),
        "upstream_say_s": seconds(peers / "bin/pocket-tts", *generate, *files),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "a.wav")
        rounds = [one_round(given.folder, given.peers, output) for _ in range(given.rounds)]
    median = {name: statistics.median(run[name] for run in rounds) for name in rounds[0]}
    median["speed_over_ptts"] = median["ptts_ms_per_frame"] / median["ms_per_frame"]
    median["first_audio_over_ptts"] = median["first_audio_ms"] / median["ptts_first_audio_ms"]
    median["say_speed_over_upstream"] = median["upstream_say_s"] / median["say_s"]
    print(json.dumps({name: round(value, 2) for name, value in median.items()}, indent=1))


if __name__ == "__main__":
    main()
