"""Speaks through LiveKit's plugins. Arguments: URL, key, texts, output."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import aiohttp
from livekit.agents import APIConnectOptions
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.plugins import cartesia, elevenlabs, openai

NO_RETRIES = APIConnectOptions(max_retry=0, timeout=60)


async def hear(stream):
    async with stream:
        frames = [event.frame async for event in stream]
    words = [word for f in frames for word in f.userdata.get(USERDATA_TIMED_TRANSCRIPT, ())]
    return {
        "pcm": base64.b64encode(b"".join(bytes(frame.data) for frame in frames)).decode(),
        "rate": frames[0].sample_rate,
        "words": words,
        "starts": [word.start_time for word in words],
        "errors": [],
    }


def whole(tts, text):
    return tts.synthesize(text, conn_options=NO_RETRIES)


def streamed(tts, text):
    stream = tts.stream(conn_options=NO_RETRIES)
    for word in text.split():
        stream.push_text(f"{word} ")
    stream.end_input()
    return stream


async def main(url, key, texts, output):
    texts = json.loads(texts)
    async with aiohttp.ClientSession() as session:
        sonic = cartesia.TTS(api_key=key, base_url=url, http_session=session, sample_rate=16000)
        eleven = elevenlabs.TTS(api_key=key, base_url=f"{url}/v1", http_session=session)
        assert "john" in [voice.id for voice in await eleven.list_voices()]
        ways = {
            "livekit-events": (whole, openai.TTS(api_key=key, base_url=f"{url}/v1")),
            "livekit-chunks": (whole, openai.TTS(api_key=key, base_url=f"{url}/v1", model="tts-1")),
            "livekit-bytes": (whole, sonic),
            "livekit-socket": (streamed, sonic),
            "livekit-eleven": (whole, eleven),
            "livekit-eleven-socket": (streamed, eleven),
        }
        heard = {name: await hear(ask(tts, texts[name])) for name, (ask, tts) in ways.items()}
        await sonic.aclose()
        await eleven.aclose()
    Path(output).write_text(json.dumps(heard))


asyncio.run(main(*sys.argv[1:]))
