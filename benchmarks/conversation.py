"""Spoken conversations on LFM2.5 and LFM3 Audio, with random weights at the published sizes.

For a 4 s question that arrives in real time, it gives the time from the end of the turn to first
audio, and how many such conversations run at once with no underrun. From the repository's root:

    python -m benchmarks.conversation --threads 2 --release ../sonant-0.1.0/.venv/bin/python
    python -m benchmarks.conversation lfm3-audio --device cuda --runs 1 --conversations 32 96 256
"""

import argparse
import asyncio
import statistics
import subprocess
import time
from functools import partial

import numpy as np

import sonant
from sonant.diagnostics.load import Experience
from sonant.engine.loading import open_engine, warm_up
from sonant.models import registry
from tests.models.lfm.cases import tone

MODELS = ("lfm2-audio", "lfm3-audio")
QUESTION, RATE = tone(4, 24000)
CHUNK_S = 0.02
# A server's turn detector reports a pause this long before it ends the turn.
PAUSE_S = 0.3
FIRST_AUDIO_STEPS, REPLY_STEPS = 7, 72  # The second is 3.84 s of audio.
# The release takes only whole recordings.
RELEASE = """
import statistics, sys, numpy as np
from sonant.engine.loading import open_engine, warm_up
from sonant.models import registry
model, device, threads, runs = sys.argv[1:]
engine = open_engine(lambda: registry.load_random(model, {}), device, threads=int(threads))
warm_up(engine)
audio, times = np.frombuffer(sys.stdin.buffer.read(), np.float32), []
for _ in range(int(runs) + 1):
    list(reply := engine.conversation(max_steps=7).send(audio=(audio, 24000)))
    times.append(reply.stats.first_audio_s)
print(1e3 * statistics.median(times[1:]))
"""


async def exchange(chat, *, streamed=True, pause_s=0.0):
    if streamed:
        with chat.listen(RATE) as turn:
            began = time.monotonic()
            for count, chunk in enumerate(QUESTION.reshape(-1, round(CHUNK_S * RATE)), 1):
                await asyncio.sleep(began + count * CHUNK_S - time.monotonic())
                turn.write(chunk)
            if pause_s:
                turn.pause()
                await asyncio.sleep(pause_s)
            return await heard(reply(chat, turn.finish))
    return await heard(reply(chat, lambda: sonant.Message("user", audio=(QUESTION, RATE))))


async def reply(chat, commit):
    """The seconds of audio in each of its events."""
    async for event in await chat.arespond(commit()):
        if not isinstance(event, str):
            yield len(event) / RATE


async def heard(seconds):
    """The ms to a reply's first audio, and whether its listener would have run dry."""
    await (experience := Experience()).listen(seconds)
    return experience.first_audio_ms(50), experience.underruns > 0


def summary(replies):
    firsts, ran_dry = zip(*replies, strict=True)
    median, high = np.percentile(firsts, [50, 95])
    return f"{sum(ran_dry)} ran dry, first audio {median:,.0f} ms (95%: {high:,.0f})"


async def first_audio_ms(engine, runs, **how):
    chats = [engine.conversation(max_steps=FIRST_AUDIO_STEPS) for _ in range(runs)]
    return statistics.median([(await exchange(chat, **how))[0] for chat in chats])


async def under_load(engine, count):
    """They start over 4 s, so for a while all of them are either heard or answered."""

    async def one(delay_s):
        await asyncio.sleep(delay_s)
        return await exchange(engine.conversation(max_steps=REPLY_STEPS))

    return summary(await asyncio.gather(*map(one, np.linspace(0, 4, count, endpoint=False))))


async def measure(name, given):
    figures = {}
    if given.release:
        command = [
            given.release,
            "-I",
            "-c",
            RELEASE,
            name,
            given.device,
            str(given.threads),
            str(given.runs),
        ]
        done = subprocess.run(command, input=QUESTION.tobytes(), stdout=subprocess.PIPE, check=True)
        figures["the release"] = float(done.stdout)
    find = partial(registry.load_random, name, {})
    with open_engine(find, given.device, threads=given.threads) as engine:
        warm_up(engine)
        await first_audio_ms(engine, 1, streamed=False)  # It loads the encoder.
        with (chat := engine.conversation(max_steps=FIRST_AUDIO_STEPS)).listen(RATE) as turn:
            turn.write(QUESTION[:RATE])  # A GPU compiles the shapes of a streamed turn.
            await asyncio.sleep(0.5)
            list(chat.respond(turn.finish()))
        figures["whole"] = await first_audio_ms(engine, given.runs, streamed=False)
        figures["committed"] = await first_audio_ms(engine, given.runs)
        figures["detected"] = await first_audio_ms(engine, given.runs, pause_s=PAUSE_S)
        print(name, ", ".join(f"{how} {ms:,.0f} ms" for how, ms in figures.items()), flush=True)
        for count in given.conversations:
            print(f"{name}, {count} conversations: {await under_load(engine, count)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--conversations", type=int, nargs="*", default=[1])
    parser.add_argument("--release", metavar="PYTHON", help="One that has the last release.")
    arguments = parser.parse_args()
    for model in arguments.models:
        asyncio.run(measure(model, arguments))
