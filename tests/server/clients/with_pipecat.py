"""Speaks through Pipecat's services in a real pipeline. Arguments: URL, key, texts, output."""

import asyncio
import base64
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp

# See overrides.txt. Using either class would fail the test.
sys.modules["pipecat_resampler"] = SimpleNamespace(Resampler=None, StreamResampler=None)

from pipecat.frames import frames  # noqa: E402
from pipecat.pipeline.worker import PipelineParams  # noqa: E402
from pipecat.services.cartesia.tts import CartesiaTTSService  # noqa: E402
from pipecat.services.elevenlabs import tts as elevenlabs  # noqa: E402
from pipecat.services.openai.tts import OpenAIRealtimeTTSService, OpenAITTSService  # noqa: E402
from pipecat.tests.utils import run_test  # noqa: E402


async def hear(service, text, rate):
    tokens = [frames.LLMTextFrame(f"{word} ") for word in text.split()]
    turn = [frames.LLMFullResponseStartFrame(), *tokens, frames.LLMFullResponseEndFrame()]
    params = PipelineParams(audio_out_sample_rate=rate)
    down, up = await run_test(
        service, frames_to_send=turn, pipeline_params=params, start_timeout=60
    )
    audio = b"".join(frame.audio for frame in down if isinstance(frame, frames.TTSAudioRawFrame))
    words = [frame for frame in down if isinstance(frame, frames.TTSTextFrame)]
    return {
        "pcm": base64.b64encode(audio).decode(),
        "rate": rate,
        "words": [word.text for word in words],
        "starts": [(word.pts - words[0].pts) / 1e9 for word in words if word.pts],
        "errors": [frame.error for frame in up if isinstance(frame, frames.ErrorFrame)],
    }


async def main(url, key, texts, output):
    socket, texts = url.replace("http", "ws"), json.loads(texts)
    http = OpenAITTSService(api_key=key, base_url=f"{url}/v1")
    realtime = OpenAIRealtimeTTSService(api_key=key, base_url=f"{socket}/v1/realtime")
    voice = CartesiaTTSService.Settings(voice="john")
    cartesia = CartesiaTTSService(api_key=key, url=f"{socket}/tts/websocket", settings=voice)
    voice = elevenlabs.ElevenLabsTTSService.Settings(voice="21m00Tcm4TlvDq8ikWAM")
    eleven = elevenlabs.ElevenLabsTTSService(api_key=key, url=socket, settings=voice)
    session, voice = aiohttp.ClientSession(), elevenlabs.ElevenLabsHttpTTSSettings(voice="john")
    eleven_http = elevenlabs.ElevenLabsHttpTTSService(
        api_key=key, base_url=url, aiohttp_session=session, settings=voice
    )
    services = {
        "pipecat-http": (http, 24000),
        "pipecat-realtime": (realtime, 24000),
        "pipecat-cartesia": (cartesia, 16000),
        "pipecat-eleven": (eleven_http, 24000),
        "pipecat-eleven-socket": (eleven, 16000),
    }
    heard = {name: await hear(tts, texts[name], rate) for name, (tts, rate) in services.items()}
    await session.close()
    Path(output).write_text(json.dumps(heard))


asyncio.run(main(*sys.argv[1:]))
