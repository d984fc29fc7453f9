"""What a voice agent remembers having said, when its user interrupts it."""

import json
import subprocess
import time

import pytest

from sonant import Engine
from sonant.models import registry
from sonant.weights.precision import Precision
from tests.server.servers import serving
from tests.server.test_real_clients import FRAMEWORKS, SCRIPTS
from tests.support.scripted import Watched

pytestmark = pytest.mark.accept
TEXT = "The old man read [the letter](https://example.com/a) and walked down to the sea to look."


@pytest.mark.parametrize("frame_s", [0, 0.07], ids=["fast", "about real time"])
def test_pipecats_history_ends_at_the_word_that_was_playing(frame_s):
    backend, model = Watched(), registry.load_model("tiny", {})
    engine = Engine(model, backend, Precision(), 4, None)
    words = engine.generate(TEXT, voice="john", seed=1, word_timings=True).words
    with serving(lambda: engine, defaults={"seed": 1}) as server:
        backend.before_call = lambda name, _: time.sleep(frame_s * (name == "head"))
        url = server.url.replace("http", "ws")
        command = [
            FRAMEWORKS,
            SCRIPTS / "with_interruption.py",
            url,
            TEXT,
            str(words[7].end_s - 0.05),
        ]
        result = json.loads(subprocess.check_output(command, timeout=120).splitlines()[-1])
    history = result["history"].split()
    heard = sum(word.end_s <= result["played_s"] for word in words)
    print(f"{len(history)} words remembered, and {heard} heard")
    assert history == TEXT.split()[: len(history)]
    assert 6 < heard < len(words) - 3 and abs(len(history) - heard) <= 1
