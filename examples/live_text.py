"""Speaks text while it is still being written, as a voice agent would."""

import time

import sonant

REPLY = "Well, that is a good question. The shop opens at 9:30, and a loaf costs $3.50."


def language_model():
    for word in REPLY.split():
        time.sleep(0.05)
        yield f"{word} "


with sonant.load() as engine:
    began = time.monotonic()
    for chunk in engine.stream(language_model()):
        waited, seconds = time.monotonic() - began, len(chunk) / engine.sample_rate
        print(f"after {waited:.2f} s: {seconds:.2f} s of audio")
