"""One text on its way to a client: fragments in, encoded audio out."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Floats
from sonant.audio.encoding import FORMATS, Encoder, encode
from sonant.audio.formats import Plain
from sonant.audio.subtitles import TimedWord
from sonant.engine.frontend.async_stream import AsyncStream
from sonant.engine.introspection import waits_for_text
from sonant.engine.results import Stats
from sonant.server.catalog import Route
from sonant.server.errors import HTTPError, invalid
from sonant.server.settings import MAX_BUFFERED_S

# Any other rate could need a resampling filter of millions of taps.
RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)

# A socket's client queues a fixed number of messages, and its pongs wait behind all their audio.
_MESSAGE_S = 0.32


@dataclass(frozen=True)
class Coding:
    """`header` is a WAV header, for samples that the format `wav` does not hold."""

    format: str
    rate: int
    header: bytes = b""

    def __post_init__(self) -> None:
        rates = [rate for rate in RATES if rate in (FORMATS[self.format].rates or RATES)]
        if self.rate not in rates:
            choices = ", ".join(map(str, rates))
            raise invalid(f"for {self.format}, choose a rate from {choices}", "sample_rate")

    @property
    def media_type(self) -> str:
        return FORMATS["wav" if self.header else self.format].media_type


class StreamEncoder:
    """Encodes one reply, which may be made of several of the engine's streams."""

    def __init__(self, coding: Coding, rate: int) -> None:
        self._encoder, self._header = Encoder(coding.format, rate, coding.rate), coding.header
        # A copy costs less than a change of thread. A codec or a resampler would stall the loop.
        self._inline = isinstance(FORMATS[coding.format].coding, Plain) and coding.rate == rate

    async def encode(self, chunk: Floats) -> bytes:
        header, self._header, encode = self._header, b"", self._encoder.encode
        return header + (encode(chunk) if self._inline else await asyncio.to_thread(encode, chunk))

    def finish(self) -> bytes:
        return self._encoder.finish()


class Speaking:
    def __init__(self, stream: AsyncStream, route: Route, asked_at: float) -> None:
        self._stream, self.route, self._asked_at = stream, route, asked_at
        self.sample_rate, self._samples, self._words_given = stream.sample_rate, 0, 0
        self.first_audio_s: float | None = None

    @property
    def audio_s(self) -> float:
        return self._samples / self.sample_rate

    @property
    def stats(self) -> Stats:
        stats = self._stream.stats
        assert stats is not None  # The stream has been entered.
        return stats

    @property
    def waits_for_text(self) -> bool:
        return waits_for_text(self._stream)

    def new_words(self) -> Sequence[TimedWord]:
        """Those that were timed since the last call, if the request has `word_timings`."""
        words = self._stream.words[self._words_given :]
        self._words_given += len(words)
        return words

    async def chunks(self, longest_s: float = _MESSAGE_S) -> AsyncIterator[Floats]:
        longest = round(longest_s * self.sample_rate)
        async for chunk in self._stream:
            if self.first_audio_s is None:
                self.first_audio_s = time.monotonic() - self._asked_at
            self._samples += len(chunk)
            for start in range(0, len(chunk), longest):
                yield chunk[start : start + longest]

    async def streamed(self, coding: Coding, longest_s: float = _MESSAGE_S) -> AsyncIterator[bytes]:
        encoder = StreamEncoder(coding, self.sample_rate)
        async for chunk in self.chunks(longest_s):
            if data := await encoder.encode(chunk):
                yield data
        if data := encoder.finish():
            yield data

    async def timed(self, coding: Coding) -> AsyncIterator[tuple[bytes, Sequence[TimedWord]]]:
        """Each chunk, with the words that were timed meanwhile. The last may have no audio."""
        async for data in self.streamed(coding):
            yield data, self.new_words()
        if words := self.new_words():
            yield b"", words

    async def whole(self, coding: Coding) -> bytes:
        """A file with true lengths in its header."""
        chunks = [np.zeros(0, np.float32)]
        async for chunk in self.chunks():
            chunks.append(chunk)
            if self.audio_s > MAX_BUFFERED_S:
                message = f"a whole reply holds up to {MAX_BUFFERED_S} s of audio; stream it"
                raise invalid(message, "stream")
        audio, rate = np.concatenate(chunks), self.sample_rate
        return await asyncio.to_thread(encode, audio, rate, coding.format, coding.rate)


def describe_words(words: Sequence[TimedWord]) -> list[dict[str, object]]:
    """For the protocols that have no form of their own."""
    return [
        {
            "text": word.text,
            "start_s": round(word.start_s, 3),
            "end_s": round(word.end_s, 3),
            "start": word.start,
            "end": word.end,
            "aligned": word.aligned,
        }
        for word in words
    ]


def check_length(characters: int, limit: int) -> None:
    if characters > limit:
        message = f"the text is over the limit of {limit:,} characters; send it in parts"
        raise HTTPError(400, "text_too_long", message)
