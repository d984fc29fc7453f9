"""Interrupts a Pipecat agent mid-sentence. Arguments: URL, text, seconds to play, output."""

import asyncio
import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

# See overrides.txt. Using either class would fail the test.
sys.modules["pipecat_resampler"] = SimpleNamespace(Resampler=None, StreamResampler=None)

from pipecat.frames import frames  # noqa: E402
from pipecat.pipeline.pipeline import Pipeline  # noqa: E402
from pipecat.pipeline.worker import PipelineParams  # noqa: E402
from pipecat.processors.aggregators import llm_response_universal as aggregators  # noqa: E402
from pipecat.processors.aggregators.llm_context import LLMContext  # noqa: E402
from pipecat.services.cartesia.tts import CartesiaTTSService  # noqa: E402
from pipecat.services.elevenlabs.tts import ElevenLabsTTSService  # noqa: E402
from pipecat.tests.utils import SleepFrame, WaitUntilFrame, run_test  # noqa: E402
from pipecat.transports.base_output import BaseOutputTransport  # noqa: E402
from pipecat.transports.base_transport import TransportParams  # noqa: E402

RATE = 24000


class Speaker(BaseOutputTransport):
    """Takes audio at playing speed."""

    played_s, began = 0, None

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_frame(self, frame):
        if not isinstance(frame, frames.OutputAudioRawFrame):
            return True
        self.began = self.began or time.monotonic()
        self.played_s += len(frame.audio) / 2 / RATE
        await asyncio.sleep(self.began + self.played_s - time.monotonic())
        return True


async def interrupt(service, text, seconds):
    speaker, context = Speaker(TransportParams(audio_out_enabled=True)), LLMContext()
    turn = [
        frames.LLMFullResponseStartFrame(),
        *(frames.LLMTextFrame(f"{word} ") for word in text.split()),
        frames.LLMFullResponseEndFrame(),
        WaitUntilFrame(condition=lambda: speaker.played_s >= seconds, timeout=60),
        frames.InterruptionFrame(),
        SleepFrame(sleep=0.3),
    ]
    pipeline = Pipeline([service, speaker, aggregators.LLMAssistantAggregator(context)])
    params = PipelineParams(audio_out_sample_rate=RATE)
    await run_test(pipeline, frames_to_send=turn, pipeline_params=params, start_timeout=60)
    return " ".join(message["content"] for message in context.get_messages())


async def main(url, text, seconds, output):
    url, histories = url.replace("http", "ws"), {}
    for kind, path in (CartesiaTTSService, "/tts/websocket"), (ElevenLabsTTSService, ""):
        service = kind(api_key="any", url=url + path, settings=kind.Settings(voice="john"))
        histories[kind.__name__] = await interrupt(service, text, float(seconds))
    Path(output).write_text(json.dumps(histories))


asyncio.run(main(*sys.argv[1:]))
