"""Holds a conversation through LiveKit's agent session. Arguments: URL, key, folder."""

import asyncio
import json
import sys
import time
from pathlib import Path

import aiohttp
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.voice import io
from livekit.plugins import openai

RATE, CHUNK = 24000, 960
cities, errors = [], []


@function_tool
async def weather(city: str):
    """Today's weather."""
    cities.append(city)
    return {"degrees": 22}


class Microphone(io.AudioInput):
    waiting = b""

    async def __anext__(self):
        await asyncio.sleep(0.02)
        data, self.waiting = self.waiting[:CHUNK].ljust(CHUNK, b"\0"), self.waiting[CHUNK:]
        return rtc.AudioFrame(data, RATE, 1, CHUNK // 2)


class Speaker(io.AudioOutput):
    """Takes as long as playing would."""

    audio_s, queued_s, began, ending = 0, 0, None, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if self.began is None:
            self.began = time.time()
            self.on_playback_started(created_at=self.began)
        self.audio_s, self.queued_s = self.audio_s + frame.duration, self.queued_s + frame.duration

    def flush(self):
        super().flush()
        if self.began and not self.ending:
            left = self.began + self.queued_s - time.time()
            self.ending = asyncio.get_running_loop().call_later(left, self.end, False)

    def clear_buffer(self):
        if self.began:
            self.end(True)

    def end(self, interrupted):
        played = min(time.time() - self.began, self.queued_s)
        if self.ending:
            self.ending.cancel()
        self.queued_s, self.began, self.ending = 0, None, None
        self.on_playback_finished(playback_position=played, interrupted=interrupted)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def main(url, key, folder):
    def said():
        messages = (item for item in session.history.items if item.type == "message")
        return [(message.role, message.text_content) for message in messages]

    folder, microphone = Path(folder), Microphone(label="microphone")
    speaker = Speaker(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))
    async with aiohttp.ClientSession() as http:
        model = openai.realtime.RealtimeModel(api_key=key, base_url=f"{url}/v1", http_session=http)
        session = AgentSession(llm=model)
        session.input.audio, session.output.audio = microphone, speaker
        session.on("error", lambda event: errors.append(repr(event.error)))
        await session.start(Agent(instructions="Be kind.", tools=[weather]))
        await session.generate_reply(instructions="Greet the caller.")
        microphone.waiting = (folder / "0.pcm").read_bytes()
        # LiveKit mutes the caller for an agent's first 3 s, while its echo canceller settles.
        await until(lambda: speaker.began and time.time() > speaker.began + 3)
        microphone.waiting = (folder / "1.pcm").read_bytes()
        await until(lambda: ("assistant", "It is warm.") in said())
        microphone.waiting = (folder / "2.pcm").read_bytes()
        await until(lambda: ("assistant", "Goodbye.") in said() and len(said()) == 8)
        report = {"said": said(), "cities": cities, "audio_s": speaker.audio_s, "errors": errors}
        await session.aclose()
    (folder / "report.json").write_text(json.dumps(report))


asyncio.run(main(*sys.argv[1:]))
