"""Memory and time over many requests, and over one long text, with the built-in model.

python benchmarks/endurance.py soak [REQUESTS]
python benchmarks/endurance.py text WORDS
"""

import itertools
import json
import random
import sys
import time
from pathlib import Path

import sonant
from sonant.diagnostics.speed import peak_mb
from sonant.engine.introspection import usage

DATA = Path(__file__).parents[1] / "tests/data"
WORDS = (DATA / "story.txt").read_text().split(" ")
_OPEN_STREAMS = 12


def resident_mb():
    return round(int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6, 1)


def soak(engine, requests=2000):
    """Whole, streamed and live requests in four voices. About half are cancelled."""
    chance, streams, resident, cancelled = random.Random(0), [], [], 0
    for index in range(1, requests + 1):
        first = chance.randrange(len(WORDS) - 12)
        text = " ".join(WORDS[first : first + chance.randint(1, 12)])
        voice = chance.choice(["lj", "john", DATA / "lj.wav", DATA / "john.wav"])
        options = {"voice": voice, "seed": index, "temperature": chance.choice([0, 0.3, 0.7])}
        if (kind := chance.random()) < 0.15:
            engine.generate(text, **options)
        else:
            streams.append(engine.stream(iter(text) if kind < 0.35 else text, **options))
        if len(streams) > _OPEN_STREAMS or (streams and chance.random() < 0.3):
            with streams.pop(chance.choice([0, -1])) as stream:
                list(itertools.islice(stream, chance.choice([0, 1, 2, None, None])))
            cancelled += stream.stats.reason == "cancelled"
        if index % (requests // 10) == 0:
            resident.append(resident_mb())
    streams.clear()
    _, slots, pages = usage(engine)
    return {
        "cancelled": cancelled,
        "resident_mb": resident,
        "slots_held": slots,
        "pages_held": pages,
    }


def text(engine, words):
    story = " ".join(itertools.islice(itertools.cycle(WORDS), words))
    began, stream = time.process_time(), engine.stream(story, seed=1)
    for _ in stream:
        pass
    stats, cpu_s = stream.stats, time.process_time() - began
    return {"audio_s": stats.audio_s, "wall_s": stats.wall_s, "cpu_s": cpu_s, "peak_mb": peak_mb()}


if __name__ == "__main__":
    with sonant.load("tiny", device="cpu") as tiny:
        print(json.dumps({"soak": soak, "text": text}[sys.argv[1]](tiny, *map(int, sys.argv[2:]))))
