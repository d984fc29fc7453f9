"""Checks that this CPU gets the kernels named in the argument, and that `tiny` speaks with them."""

import sys

import numpy as np

import sonant
from sonant.backends.cpu import instruction_sets

# Relative to the reference. Quantised frames drift from it, since each feeds the next.
LIMITS = {"fp32": 1e-3, "auto": 0.5}


def speak(device, precision):
    with sonant.load("tiny", device=device, precision=precision, max_requests=1) as engine:
        return engine.generate("Hello there.", seed=0, max_frames=4).audio


def main(kernels):
    assert instruction_sets()[0] == kernels, f"this CPU runs {instruction_sets()}"
    expected = speak("reference", "fp32")
    assert np.abs(expected).max() > 0.05, "the reference is silent"
    for precision, limit in LIMITS.items():
        error = np.linalg.norm(speak("cpu", precision) - expected) / np.linalg.norm(expected)
        print(f"tiny at {precision} precision differs from the reference by {error:.1e}")
        assert error < limit


if __name__ == "__main__":
    main(*sys.argv[1:])
