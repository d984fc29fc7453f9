"""Speaks on every instruction set that this CPU has, narrates and serves, as installed."""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
import wave
from pathlib import Path

import numpy as np

from sonant.backends.cpu import instruction_sets

TEXT = "It is 5 o'clock, and this wheel can speak."
SONANT = [sys.executable, "-m", "sonant"]


def check(name, data):
    with wave.open(io.BytesIO(data)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        seconds = len(samples) / file.getframerate()
    print(f"{name}: {seconds:.1f} s at a level of {samples.std():.3f}")
    assert 1.5 < seconds < 8
    assert 0.02 < samples.std() < 0.3


def written(output, *arguments, kernels=""):
    command = [*SONANT, *arguments, "-m", "tiny", "-o", output]
    subprocess.run(command, env=os.environ | {"SONANT_ISA": kernels}, check=True)
    return output.read_bytes()


def served(sonant):
    command = [*sonant, "serve", "-m", "tiny", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                print(line, end="")
                if ready := re.search(r"serving .* at (http://[\d.:]+)", line):
                    break
            fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            assert b"<html" in fetch(ready[1], timeout=60).read()
            body = json.dumps({"input": TEXT, "response_format": "wav"}).encode()
            return fetch(f"{ready[1]}/v1/audio/speech", body, timeout=60).read()
        finally:
            server.terminate()


def main(folder):
    os.environ["SONANT_HOME"] = str(folder)
    for kernels in instruction_sets():
        check(kernels, written(folder / "said.wav", "say", TEXT, "--seed", "0", kernels=kernels))
    (folder / "book.txt").write_text(TEXT)
    check("narrate", written(folder / "book.wav", "narrate", folder / "book.txt"))
    check("serve", served(SONANT))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
