"""Holds a conversation through Pipecat's Realtime service. Arguments: URL, key, folder."""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

# See overrides.txt. Using either class would fail the test.
sys.modules["pipecat_resampler"] = SimpleNamespace(Resampler=None, StreamResampler=None)

from pipecat.frames import frames  # noqa: E402
from pipecat.pipeline.pipeline import Pipeline  # noqa: E402
from pipecat.processors.aggregators import llm_response_universal as aggregators  # noqa: E402
from pipecat.processors.aggregators.llm_context import LLMContext  # noqa: E402
from pipecat.processors.frame_processor import FrameProcessor  # noqa: E402
from pipecat.services.llm_service import FunctionCallParams  # noqa: E402
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService  # noqa: E402
from pipecat.tests.utils import SleepFrame, WaitUntilFrame, run_test  # noqa: E402

RATE, CHUNK = 24000, 960
cities = []


async def weather(params: FunctionCallParams, city: str):
    """Today's weather.

    Args:
        city: Where.
    """
    cities.append(city)
    await params.result_callback({"degrees": 22})


class Speaker(FrameProcessor):
    """Stands in for a transport's output."""

    text, finished, audio_s, speaking = "", "", 0, False

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            self.audio_s += len(frame.audio) / 2 / RATE
        elif isinstance(frame, frames.TTSTextFrame):
            self.text += frame.text
        elif isinstance(frame, frames.TTSStartedFrame):
            self.speaking = True
            await self.broadcast_frame(frames.BotStartedSpeakingFrame)
        elif self.speaking and isinstance(frame, frames.TTSStoppedFrame | frames.InterruptionFrame):
            self.speaking, self.finished = False, self.text
            await self.broadcast_frame(frames.BotStoppedSpeakingFrame)
        await self.push_frame(frame, direction)


def spoken(path):
    audio = path.read_bytes()
    for start in range(0, len(audio), CHUNK):
        yield frames.InputAudioRawFrame(audio[start : start + CHUNK], RATE, 1)
        yield SleepFrame(0.02)


async def main(url, key, folder):
    folder, speaker = Path(folder), Speaker()
    llm = OpenAIRealtimeLLMService(api_key=key, base_url=url.replace("http", "ws") + "/v1/realtime")
    context = LLMContext([{"role": "developer", "content": "Be kind."}], tools=[weather])
    pair = aggregators.LLMContextAggregatorPair(context)

    def until(text):
        return WaitUntilFrame(lambda: text in speaker.finished, timeout=60)

    script = [frames.LLMRunFrame(), until("Hello."), *spoken(folder / "0.pcm")]
    script += [WaitUntilFrame(lambda: "On and on." in speaker.text, timeout=60), SleepFrame(1)]
    script += [*spoken(folder / "1.pcm"), until("It is warm."), *spoken(folder / "2.pcm")]
    pipeline = Pipeline([pair.user(), llm, speaker, pair.assistant()])
    script += [until("Goodbye."), SleepFrame(1)]
    _, up = await run_test(pipeline, frames_to_send=script, start_timeout=60)
    said = [(m["role"], m["content"]) for m in context.get_messages() if m.get("content")]
    errors = [frame.error for frame in up if isinstance(frame, frames.ErrorFrame)]
    report = {"said": said, "cities": cities, "audio_s": speaker.audio_s, "errors": errors}
    (folder / "report.json").write_text(json.dumps(report))


asyncio.run(main(*sys.argv[1:]))
