"""Speaks and narrates with the installed sonant, on every instruction set that this CPU has."""

import os
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np

from sonant.backends.cpu import instruction_sets

TEXT = "It is 5 o'clock, and this wheel can speak."


def check(output, *arguments, kernels=""):
    command = [sys.executable, "-m", "sonant", *arguments, "-m", "tiny", "-o", output]
    environment = os.environ | {"SONANT_HOME": str(output.parent), "SONANT_ISA": kernels}
    subprocess.run(command, env=environment, check=True)
    with wave.open(str(output)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        seconds = len(samples) / file.getframerate()
    print(f"{output.name}: {seconds:.1f} s at a level of {samples.std():.3f}")
    assert 1.5 < seconds < 8
    assert 0.02 < samples.std() < 0.3


def main(folder):
    for kernels in instruction_sets():
        check(folder / f"{kernels}.wav", "say", TEXT, "--seed", "0", kernels=kernels)
    (folder / "book.txt").write_text(TEXT)
    check(folder / "book.wav", "narrate", folder / "book.txt")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
