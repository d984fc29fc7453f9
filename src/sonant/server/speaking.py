"""One text on its way to a client: fragments in, encoded audio out."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sonant.arrays import Floats
from sonant.audio.encoding import FORMATS, Encoder, encode
from sonant.audio.formats import Plain
from sonant.audio.subtitles import TimedWord
from sonant.engine.results import Stats
from sonant.server.errors import HTTPError, invalid
from sonant.server.settings import MAX_BUFFERED_S

# Any other rate could need a resampling filter of millions of taps.
RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)


@dataclass(frozen=True)
class Coding:
    format: str
    rate: int

    def __post_init__(self) -> None:
        rates = [rate for rate in RATES if rate in (FORMATS[self.format].rates or RATES)]
        if self.rate not in rates:
            choices = ", ".join(map(str, rates))
            raise invalid(f"for {self.format}, choose a rate from {choices}", "sample_rate")


class Chunks(Protocol):
    """An engine's stream, in this process or another."""

    sample_rate: int

    @property
    def words(self) -> Sequence[TimedWord]: ...

    @property
    def stats(self) -> Stats | None: ...

    def __aiter__(self) -> AsyncIterator[Floats]: ...


class Speaking:
    def __init__(self, stream: Chunks, asked_at: float) -> None:
        self._stream, self._asked_at = stream, asked_at
        self._samples = 0
        self.first_audio_s: float | None = None

    @property
    def audio_s(self) -> float:
        return self._samples / self._stream.sample_rate

    @property
    def words(self) -> Sequence[TimedWord]:
        return self._stream.words

    @property
    def stats(self) -> Stats:
        stats = self._stream.stats
        assert stats is not None  # The stream has been entered.
        return stats

    async def streamed(self, coding: Coding) -> AsyncIterator[bytes]:
        rate = self._stream.sample_rate
        encoder = Encoder(coding.format, rate, coding.rate)
        # A copy costs less than a change of thread. A codec or a resampler would stall the loop.
        inline = isinstance(FORMATS[coding.format].coding, Plain) and coding.rate == rate
        async for chunk in self._stream:
            self._count(chunk)
            data = (
                encoder.encode(chunk) if inline else await asyncio.to_thread(encoder.encode, chunk)
            )
            if data:
                yield data
        if data := encoder.finish():
            yield data

    async def whole(self, coding: Coding) -> bytes:
        """A file with true lengths in its header."""
        chunks = [np.zeros(0, np.float32)]
        async for chunk in self._stream:
            self._count(chunk)
            chunks.append(chunk)
            if self.audio_s > MAX_BUFFERED_S:
                message = f"a whole reply holds up to {MAX_BUFFERED_S} s of audio; set it to true"
                raise invalid(message, "stream")
        audio, rate = np.concatenate(chunks), self._stream.sample_rate
        return await asyncio.to_thread(encode, audio, rate, coding.format, coding.rate)

    def _count(self, chunk: Floats) -> None:
        if self.first_audio_s is None:
            self.first_audio_s = time.monotonic() - self._asked_at
        self._samples += len(chunk)


def check_length(characters: int, limit: int) -> None:
    if characters > limit:
        message = f"the text is over the limit of {limit:,} characters; send it in parts"
        raise HTTPError(400, "text_too_long", message)
