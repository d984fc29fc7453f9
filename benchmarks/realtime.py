"""Spoken conversations over `/v1/realtime`, on random weights at the published size.

    python -m benchmarks.realtime lfm3-audio --device cuda --conversations 1 64 128 256

Each sends a 4 s question in real time, commits it and listens to the reply. They start over 4 s.
The user's transcript is off, since random weights never end one.
"""

import argparse
import asyncio
import base64
import json
import multiprocessing
import sys
import time
from itertools import chain

import numpy as np
from websockets.asyncio.client import connect

from benchmarks.conversation import CHUNK_S, QUESTION, RATE, REPLY_STEPS, heard, summary
from benchmarks.server import server

_CLIENT_PROCESSES = 4
_SESSION = {
    "type": "realtime",
    "max_output_tokens": REPLY_STEPS,
    "audio": {"input": {"turn_detection": None, "transcription": None}},
}
_APPENDS = [
    json.dumps({"type": "input_audio_buffer.append", "audio": base64.b64encode(chunk).decode()})
    for chunk in (QUESTION * 32767).astype("<i2").reshape(-1, round(CHUNK_S * RATE))
]


async def reply(socket):
    """The seconds of audio in each of its events."""
    for kind in ("input_audio_buffer.commit", "response.create"):
        await socket.send(json.dumps({"type": kind}))
    while (event := json.loads(await socket.recv()))["type"] != "response.done":
        if event["type"] == "error":
            raise RuntimeError(event["error"]["message"])
        if event["type"] == "response.output_audio.delta":
            yield len(base64.b64decode(event["delta"])) / 2 / RATE


async def converse(url, start_at):
    await asyncio.sleep(start_at - time.monotonic())
    async with connect(f"ws{url[4:]}/v1/realtime?intent=conversation", compression=None) as socket:
        await socket.send(json.dumps({"type": "session.update", "session": _SESSION}))
        began = time.monotonic()
        for count, append in enumerate(_APPENDS, 1):
            await asyncio.sleep(began + count * CHUNK_S - time.monotonic())
            await socket.send(append)
        return await heard(reply(socket))


def client(url, starts):
    async def together():
        return await asyncio.gather(*(converse(url, start) for start in starts))

    return asyncio.run(together())


def under_load(url, count):
    starts = time.monotonic() + np.linspace(0, 4, count, endpoint=False)
    shares = [(url, starts[first::_CLIENT_PROCESSES]) for first in range(_CLIENT_PROCESSES)]
    with multiprocessing.Pool(_CLIENT_PROCESSES) as pool:
        return summary(chain(*pool.starmap(client, shares)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--conversations", type=int, nargs="+", default=[1])
    given, given.flags = parser.parse_known_args()
    given.switch_ms = 1e3 * sys.getswitchinterval()
    with server(given, "--max-requests", str(max(given.conversations))) as url:
        for count in given.conversations:
            print(f"{count} conversations: {under_load(url, count)}", flush=True)


if __name__ == "__main__":
    main()
