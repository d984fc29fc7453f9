"""Interrupts Pipecat while it plays a reply, and prints what its history then holds.

Arguments: URL, text, and the seconds of audio to play first.
"""

import asyncio
import json
import sys
from types import SimpleNamespace

# See overrides.txt. Using either class would fail the test.
sys.modules["pipecat_resampler"] = SimpleNamespace(Resampler=None, StreamResampler=None)

from pipecat.frames import frames  # noqa: E402
from pipecat.pipeline.pipeline import Pipeline  # noqa: E402
from pipecat.pipeline.worker import PipelineParams  # noqa: E402
from pipecat.processors.aggregators import llm_response_universal as aggregators  # noqa: E402
from pipecat.processors.aggregators.llm_context import LLMContext  # noqa: E402
from pipecat.services.cartesia.tts import CartesiaTTSService  # noqa: E402
from pipecat.tests.utils import SleepFrame, run_test  # noqa: E402
from pipecat.transports.base_output import BaseOutputTransport  # noqa: E402
from pipecat.transports.base_transport import TransportParams  # noqa: E402


class Speaker(BaseOutputTransport):
    """Plays in real time, and interrupts as a user would."""

    def __init__(self, patience_s):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.patience_s, self.played_s, self.free_at = patience_s, 0.0, 0.0

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_frame(self, frame):
        if isinstance(frame, frames.OutputAudioRawFrame) and self.played_s < self.patience_s:
            seconds, now = (
                len(frame.audio) / 2 / frame.sample_rate,
                asyncio.get_running_loop().time(),
            )
            self.free_at = max(self.free_at, now - 0.02) + seconds
            await asyncio.sleep(self.free_at - now)
            self.played_s += seconds
            if self.played_s >= self.patience_s:
                await self.broadcast_interruption()
        return True


async def main(url, text, seconds):
    voice, context = CartesiaTTSService.Settings(voice="john"), LLMContext()
    tts = CartesiaTTSService(api_key="key", url=f"{url}/tts/websocket", settings=voice)
    speaker, history = Speaker(float(seconds)), aggregators.LLMAssistantAggregator(context)
    reply = [frames.LLMFullResponseStartFrame(), frames.LLMTextFrame(text)]
    reply += [frames.LLMFullResponseEndFrame(), SleepFrame(float(seconds) + 2.5)]
    params = PipelineParams(audio_out_sample_rate=24000)
    pipeline = Pipeline([tts, speaker, history])
    await run_test(pipeline, frames_to_send=reply, pipeline_params=params, start_timeout=60)
    said = " ".join(message["content"] for message in context.get_messages())
    print(json.dumps({"played_s": speaker.played_s, "history": said}))


asyncio.run(main(*sys.argv[1:]))
