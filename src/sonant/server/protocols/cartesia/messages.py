"""What Cartesia's clients send, and what they get back."""

import time
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from sonant.audio.subtitles import TimedWord
from sonant.audio.wav import wav_header
from sonant.engine.request import Options
from sonant.server.errors import HTTPError, invalid, request_id
from sonant.server.fields import Fields, ModelName, Name, Speed, Voice, voice_name
from sonant.server.protocols.cartesia.tags import TagFilter
from sonant.server.replies import as_base64
from sonant.server.sockets import Event
from sonant.server.speaking import Coding

PROTOCOL = "cartesia"
_ENCODINGS = {"pcm_s16le": "pcm", "pcm_f32le": "f32", "pcm_mulaw": "mulaw", "pcm_alaw": "alaw"}


class OutputFormat(Fields):
    container: Literal["raw", "wav", "mp3"] = "raw"
    encoding: Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"] = "pcm_s16le"
    sample_rate: int = 24000

    @property
    def coding(self) -> Coding:
        """A WAV file holds floats or else 16-bit samples, as its header says."""
        if (self.container, self.encoding) == ("wav", "pcm_f32le"):
            rate = Coding("f32", self.sample_rate).rate
            return Coding("f32", rate, wav_header(rate, None, floating=True))
        format = _ENCODINGS[self.encoding] if self.container == "raw" else self.container
        return Coding(format, self.sample_rate)


class GenerationConfig(Fields):
    speed: Speed | None = None


class GenerationRequest(Fields):
    transcript: str
    model_id: ModelName = None
    voice: Voice = None
    output_format: OutputFormat = OutputFormat()
    language: Name | None = None
    locale: Name | None = None
    generation_config: GenerationConfig | None = None

    @property
    def voice_name(self) -> str | None:
        return voice_name(self.voice)

    def options(self) -> Options:
        speed = self.generation_config.speed if self.generation_config else None
        # Normalising is also what turns a break tag into a pause.
        return Options(language=self.language or self.locale, speed=speed, normalize=True)


class TimedRequest(GenerationRequest):
    context_id: Name | None = None
    add_timestamps: bool | None = None

    @property
    def raw_coding(self) -> Coding:
        if self.output_format.container != "raw":
            raise invalid("messages carry only raw audio", "output_format.container")
        return self.output_format.coding

    def timed_options(self) -> Options:
        return self.options() | Options(word_timings=bool(self.add_timestamps))


class SocketMessage(TimedRequest):
    transcript: str = ""
    cancel: bool | None = None
    flush: bool | None = None
    more: bool | None = Field(None, alias="continue")
    max_buffer_delay_ms: float | None = Field(None, ge=0, le=5000)


class Replies:
    """One context's audio and words, on the socket or as server-sent events."""

    def __init__(self, id: str | None) -> None:
        self.id, self.tags, self._last_chunk_at = id, TagFilter(), time.monotonic()

    def chunk(self, data: bytes) -> Event:
        before, self._last_chunk_at = self._last_chunk_at, time.monotonic()
        step_ms = round(1e3 * (self._last_chunk_at - before), 3)
        return reply("chunk", self.id, data=as_base64(data), step_time=step_ms)

    def timestamps(self, timed: Sequence[TimedWord]) -> Event | None:
        if not (words := self.tags.as_written(timed)):
            return None
        timings = {
            "words": [word.text for word in words],
            "start": [round(word.start_s, 3) for word in words],
            "end": [round(word.end_s, 3) for word in words],
        }
        return reply("timestamps", self.id, word_timestamps=timings)


def reply(kind: str, id: str | None, **content: object) -> Event:
    done = kind == "done"
    status = 200 if done else 206
    return {"type": kind, "context_id": id, "done": done, "status_code": status, **content}


def error_reply(error: HTTPError, id: str | None) -> Event:
    # With `done`, LiveKit would take this for a clean end.
    cause = {"error": str(error), "message": str(error), "title": error.code}
    source = {"context_id": id, "request_id": request_id.get()}
    return {
        "type": "error",
        "status_code": error.status,
        "error_code": error.code,
        **source,
        **cause,
    }
