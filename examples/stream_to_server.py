"""Sends text to a server word by word, as a language model would, and saves what comes back.

sonant serve
python examples/stream_to_server.py ws://127.0.0.1:8000 reply.wav
"""

import asyncio
import base64
import json
import sys
import wave

from websockets.asyncio.client import connect

RATE = 16000
REPLY = "Your table is booked for 7:30. We look forward to seeing you."


async def write_reply(socket):
    settings = {
        "context_id": "reply",
        "output_format": {"encoding": "pcm_s16le", "sample_rate": RATE},
        "add_timestamps": True,
    }
    for word in REPLY.split():
        await socket.send(json.dumps({**settings, "transcript": f"{word} ", "continue": True}))
        await asyncio.sleep(0.03)
    await socket.send(json.dumps({**settings, "transcript": "", "continue": False}))


async def save_speech(socket, file):
    while (message := json.loads(await socket.recv()))["type"] != "done":
        if message["type"] == "chunk":
            file.writeframes(base64.b64decode(message["data"]))
        elif message["type"] == "timestamps":
            timings = message["word_timestamps"]
            for word, start in zip(timings["words"], timings["start"], strict=True):
                print(f"{start:5.2f} {word}")
        elif message["type"] == "error":
            raise RuntimeError(message["error"])


async def main(server, path):
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        async with connect(f"{server}/tts/websocket", max_size=None) as socket:
            await asyncio.gather(write_reply(socket), save_speech(socket, file))


if len(sys.argv) != 3:
    sys.exit(__doc__)
asyncio.run(main(*sys.argv[1:]))
