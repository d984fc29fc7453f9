"""Times a server through OpenAI's speech route, as its listeners would hear it."""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import httptools
import numpy as np

from sonant.diagnostics.load import Experience, run_clients, typical_request
from sonant.errors import InputError

_RATE, _SAMPLE_BYTES = 24000, 2
_AUDIBLE = 328  # 40 dB below full scale
_PATIENCE_S = 60
_READ_BYTES = 1 << 20
_OVERLOADED = (429, 503)

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Reply:
    """What the parser has found so far."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.body: list[bytes] = []
        self.complete = self.reusable = False

    def on_body(self, data: bytes) -> None:
        self.body.append(data)

    def on_message_complete(self) -> None:
        self.complete, self.reusable = True, self.parser.should_keep_alive()


class Remote:
    """A bare HTTP client, since a general one would be the bottleneck at hundreds of streams."""

    def __init__(self, url: str, api_key: str | None, fields: Mapping[str, object]) -> None:
        try:
            self._url = parts = urlsplit(url if "//" in url else f"http://{url}")
            self._port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        except (ValueError, KeyError):
            raise InputError(f"{url!r} is not a URL such as http://127.0.0.1:8000") from None
        path = parts.path.rstrip("/").removesuffix("/audio/speech").removesuffix("/v1")
        self._head = f"POST {path}/v1/audio/speech HTTP/1.1\r\nHost: {parts.netloc}\r\n"
        self._head += f"Authorization: Bearer {api_key}\r\n" if api_key else ""
        self._fields = {"response_format": "pcm", **fields}
        self._idle: list[_Connection] = []
        self.outcomes = Counter[str]()
        self.audible_s: list[float] = []
        self.refusal_s: list[float] = []

    async def speak(self, text: str, frames: int) -> AsyncIterator[float]:
        """The seconds of audio in each read. A refusal or a broken reply is counted."""
        asked_at, reply = time.monotonic(), _Reply()
        sounds_at, heard, odd = 0.0, False, b""
        try:
            async for data in self._exchange({"input": text, "max_frames": frames}, reply):
                if not heard:
                    silent_s, heard = _leading_silence(odd + data)
                    odd = (odd + data)[len(odd + data) & ~1 :]
                    sounds_at = max(sounds_at, time.monotonic()) + silent_s
                    self.audible_s += [sounds_at - asked_at] * heard
                yield len(data) / _SAMPLE_BYTES / _RATE
        except (OSError, EOFError, httptools.HttpParserError) as error:
            if not self.outcomes and not reply.parser.get_status_code():
                raise InputError(f"cannot reach {self._url.geturl()}: {error}") from None
        if (outcome := self._outcome(reply)) == "refused":
            self.refusal_s.append(time.monotonic() - asked_at)
        self.outcomes[outcome] += 1
        if outcome != "completed":
            await asyncio.sleep(1)  # As Retry-After asks.

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _outcome(self, reply: _Reply) -> str:
        status = reply.parser.get_status_code()
        if status in _OVERLOADED:
            return "refused"
        if 300 <= status < 500:
            cause = b"".join(reply.body).decode(errors="replace")
            raise InputError(f"{self._url.geturl()} answered {status}: {cause!r:.300}")
        return "completed" if status == 200 and reply.complete else "failed"

    async def _exchange(self, fields: Mapping[str, object], reply: _Reply) -> AsyncIterator[bytes]:
        body = json.dumps({**self._fields, **fields})
        head = f"{self._head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        reader, writer = await self._connect()
        try:
            writer.write(f"{head}\r\n{body}".encode())
            while not reply.complete:
                async with asyncio.timeout(_PATIENCE_S):
                    if not (data := await reader.read(_READ_BYTES)):
                        raise EOFError("it closed the connection")
                reply.parser.feed_data(data)
                if reply.body and reply.parser.get_status_code() == 200:
                    audio, reply.body = b"".join(reply.body), []
                    yield audio
        finally:
            if reply.reusable:
                self._idle.append((reader, writer))
            else:
                writer.close()

    async def _connect(self) -> _Connection:
        while self._idle:
            reader, writer = self._idle.pop()
            if not reader.at_eof():
                return reader, writer
            writer.close()
        secure = self._url.scheme == "https" or None
        async with asyncio.timeout(_PATIENCE_S):
            return await asyncio.open_connection(
                self._url.hostname, self._port, ssl=secure, limit=_READ_BYTES
            )


def measure_server(
    remote: Remote, seconds: float, *, rate: float | None, streams: int = 1, listen: bool = False
) -> dict[str, Any]:
    """With a `rate`, requests arrive at random, whatever became of earlier ones."""

    async def run() -> Experience:
        try:
            if rate:
                return await _arrivals(remote, rate, seconds)
            return await run_clients(remote.speak, streams, seconds, listen=listen)
        finally:
            remote.close()

    began = time.monotonic()
    experience = asyncio.run(run())
    wall_s = time.monotonic() - began
    return {
        "requests": remote.outcomes.total(),
        **{outcome: remote.outcomes[outcome] for outcome in ("completed", "refused", "failed")},
        "underruns": experience.underruns,
        "audible_first_audio_ms": _percentiles(remote.audible_s),
        "first_byte_ms": _percentiles(experience.first_audio_s),
        "refusal_ms": _percentiles(remote.refusal_s),
        "audio_s": round(experience.audio_s, 3),
        "audio_s_per_s": round(experience.audio_s / wall_s, 3),
    }


async def _arrivals(remote: Remote, rate: float, seconds: float) -> Experience:
    experience, chance, began = Experience(), random.Random(0), time.monotonic()
    due = 0.0
    try:
        async with asyncio.TaskGroup() as listeners:
            while due < seconds:
                await asyncio.sleep(began + due - time.monotonic())
                listeners.create_task(experience.listen(remote.speak(*typical_request(chance))))
                due += chance.expovariate(rate)
    except* InputError as errors:
        raise errors.exceptions[0] from None
    return experience


def _leading_silence(pcm: bytes) -> tuple[float, bool]:
    """Its seconds, and whether a sound ends it."""
    samples = np.frombuffer(pcm, "<i2", len(pcm) // _SAMPLE_BYTES)
    loud = np.flatnonzero((samples > _AUDIBLE) | (samples < -_AUDIBLE))
    return (int(loud[0]) if len(loud) else len(samples)) / _RATE, bool(len(loud))


def _percentiles(seconds: list[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    return {f"p{p}": round(1e3 * float(np.percentile(seconds, p)), 2) for p in (50, 95, 99)}
