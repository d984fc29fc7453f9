"""What ElevenLabs' clients send, and the times of characters that they get back."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import AliasChoices, Field

from sonant.audio.subtitles import TimedWord
from sonant.engine.request import Options
from sonant.server.errors import invalid
from sonant.server.fields import Fields, ModelName, Name, Speed
from sonant.server.speaking import Coding

PROTOCOL = "elevenlabs"
_FORMAT = re.compile(r"(pcm|wav|mp3|opus|ulaw|alaw)_(\d{4,5})(?:_\d{1,3})?", re.ASCII)


class VoiceSettings(Fields):
    speed: Speed | None = None


class SpeechParameters(Fields):
    """In a request's body, or in a socket's query."""

    model_id: ModelName = None
    language_code: Name | None = None
    seed: int | None = Field(None, ge=0, lt=2**64)
    apply_text_normalization: Literal["auto", "on", "off"] | None = None

    def options(self, settings: VoiceSettings | None, *, timed: bool) -> Options:
        speed = settings.speed if settings else None
        options = Options(
            language=self.language_code, seed=self.seed, speed=speed, word_timings=timed
        )
        if self.apply_text_normalization in ("on", "off"):
            options["normalize"] = self.apply_text_normalization == "on"
        return options


class Conversion(SpeechParameters):
    text: str = Field(min_length=1)
    voice_settings: VoiceSettings | None = None


class FormatQuery(Fields):
    output_format: Name = "mp3_44100_128"

    @property
    def coding(self) -> Coding:
        """A bit rate in the name is ignored."""
        if not (match := _FORMAT.fullmatch(self.output_format)):
            kinds = "pcm, wav, mp3, opus, ulaw or alaw"
            raise invalid(f"give {kinds} and a rate, as in pcm_24000", "output_format")
        return Coding("mulaw" if match[1] == "ulaw" else match[1], int(match[2]))


class SocketQuery(SpeechParameters, FormatQuery):
    auto_mode: bool = False
    sync_alignment: bool = False


class SocketMessage(Fields):
    text: str | None = None
    context_id: Name | None = None
    voice_settings: VoiceSettings | None = None
    flush: bool | None = None
    close_context: bool | None = None
    close_socket: bool | None = None
    key: str | None = Field(None, validation_alias=AliasChoices("xi_api_key", "xi-api-key"))
    authorization: str | None = None


class Character(NamedTuple):
    text: str
    start_ms: int
    end_ms: int


class CharacterTimer:
    """Shares each word's time among its characters. Those between words take none."""

    def __init__(self) -> None:
        self._covered = self.end_ms = 0

    def extend(self, text: str, words: Sequence[TimedWord]) -> list[Character]:
        """Takes in the spaces after the last word, since only they tell clients that it is over."""
        characters = []
        for word in words:
            characters += self.cover(text, word.start)
            letters = text[self._covered : word.end]
            start_ms = max(round(1000 * word.start_s), self.end_ms)
            span_ms = max(round(1000 * word.end_s) - start_ms, 0)
            for index, letter in enumerate(letters):
                self.end_ms = start_ms + span_ms * (index + 1) // len(letters)
                begin_ms = start_ms + span_ms * index // len(letters)
                characters.append(Character(letter, begin_ms, self.end_ms))
            end = self._covered = self._covered + len(letters)
            while text[end : end + 1].isspace():
                end += 1
            characters += self.cover(text, end)
        return characters

    def cover(self, text: str, end: int) -> list[Character]:
        skipped, self._covered = text[self._covered : end], max(end, self._covered)
        return [Character(each, self.end_ms, self.end_ms) for each in skipped]
