"""What Cartesia's clients send."""

from typing import Literal

from pydantic import Field

from sonant.engine.request import Options
from sonant.server.errors import invalid
from sonant.server.fields import Fields, Name, Speed, Voice, voice_name
from sonant.server.speaking import Coding

PROTOCOL = "cartesia"
_ENCODINGS = {"pcm_s16le": "pcm", "pcm_f32le": "f32", "pcm_mulaw": "mulaw", "pcm_alaw": "alaw"}


class OutputFormat(Fields):
    container: Literal["raw", "wav", "mp3"] = "raw"
    encoding: Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"] = "pcm_s16le"
    sample_rate: int = 24000

    @property
    def coding(self) -> Coding:
        """A WAV file is always 16-bit, as its header says."""
        format = _ENCODINGS[self.encoding] if self.container == "raw" else self.container
        return Coding(format, self.sample_rate)


class GenerationConfig(Fields):
    speed: Speed | None = None


class Generation(Fields):
    transcript: str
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


class Message(Generation):
    """The first of a context says how all of it is spoken."""

    transcript: str = ""
    context_id: Name | None = None
    cancel: bool | None = None
    flush: bool | None = None
    more: bool | None = Field(None, alias="continue")
    add_timestamps: bool | None = None
    max_buffer_delay_ms: float | None = Field(None, ge=0, le=5000)

    @property
    def raw_coding(self) -> Coding:
        if self.output_format.container != "raw":
            raise invalid("a socket carries only raw audio", "output_format.container")
        return self.output_format.coding
