"""Wyoming, which Home Assistant speaks: over TCP, a JSON line, then its data, then its payload."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from pydantic import Field
from pydantic_core import to_json

from sonant.engine.request import Options
from sonant.server.catalog import DEFAULT
from sonant.server.errors import HTTPError, as_http_error, new_id, request_id, too_large
from sonant.server.fields import Fields, Name, json_object
from sonant.server.replies import promptly
from sonant.server.service import Service
from sonant.server.settings import STALL_S
from sonant.server.speaking import Coding, check_length
from sonant.server.status import version


class _Header(Fields):
    type: Name
    data: dict[str, Any] | None = None
    data_length: int | None = Field(None, ge=0)
    payload_length: int | None = Field(None, ge=0)


class _Voice(Fields):
    name: Name | None = None
    language: Name | None = None


class _Synthesize(Fields):
    text: str = ""
    voice: _Voice | None = None
    text_format: str | None = None


async def serve_wyoming(service: Service, listener: socket.socket) -> asyncio.Server:
    limit = service.settings.max_message_bytes
    return await asyncio.start_server(partial(_serve, service), sock=listener, limit=limit)


async def _serve(
    service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    request_id.set(new_id("req"))
    # What is not Wyoming ends the connection, so a web page cannot post events to this port.
    # Python 3.11 prints a traceback for a handler that ends cancelled, as idle ones do at exit.
    with (
        suppress(OSError, EOFError, ValueError, HTTPError, asyncio.CancelledError),
        closing(writer),
    ):
        await _Connection(service, reader, writer).run()


class _Text:
    """A text that arrives in chunks."""

    def __init__(self, limit: int) -> None:
        self._chunks = asyncio.Queue[str | None]()
        self._characters, self._limit = 0, limit

    def add(self, chunk: str) -> None:
        if chunk and self._characters <= self._limit:
            self._characters += len(chunk)
            self._chunks.put_nowait(chunk)

    def stop(self) -> None:
        self._chunks.put_nowait(None)

    async def __aiter__(self) -> AsyncIterator[str]:
        try:
            while chunk := await asyncio.wait_for(self._chunks.get(), STALL_S):
                check_length(self._characters, self._limit)
                yield chunk
        except TimeoutError:
            raise HTTPError(408, "timeout", f"no text came for {STALL_S:g} s") from None


class _Connection:
    """It reads while it speaks, and so notices at once when the client leaves."""

    def __init__(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._reader, self._writer = service, reader, writer
        self._text: _Text | None = None
        self._speaking: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            while True:
                kind, data = await self._read()
                try:
                    await self._handle(kind, data)
                except HTTPError as error:
                    await self._report(error)
        finally:
            if self._speaking:
                self._speaking.cancel()
                await asyncio.gather(self._speaking, return_exceptions=True)

    async def _handle(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "describe":
            await self._write("info", await _info(self._service))
        elif kind == "ping":
            await self._write("pong", {"text": data.get("text")})
        elif self._text is None:
            if kind in ("synthesize", "synthesize-start"):
                await self._begin(data, streaming=kind == "synthesize-start")
        # Within a stream, a `synthesize` only repeats the whole text for older servers.
        elif kind == "synthesize-chunk":
            self._text.add(_Synthesize.read(data).text)
        elif kind == "synthesize-stop":
            self._text.stop()
            self._text = None

    async def _begin(self, data: dict[str, Any], *, streaming: bool) -> None:
        if self._speaking:
            await self._speaking
        self._text = _Text(self._service.settings.max_characters) if streaming else None
        self._speaking = asyncio.create_task(self._answer(data, self._text))

    async def _answer(self, data: dict[str, Any], text: _Text | None) -> None:
        try:
            await self._speak(_Synthesize.read(data), text)
        except Exception as error:
            await self._report(as_http_error(error))
        if text:
            await self._write("synthesize-stopped", {})

    async def _speak(self, asked: _Synthesize, text: _Text | None) -> None:
        voice, rate = asked.voice or _Voice(), self._service.facts.sample_rate
        shape, options = {"rate": rate, "width": 2, "channels": 1}, Options(language=voice.language)
        if asked.text_format == "ssml":  # Normalising is what takes the tags out.
            options["normalize"] = True
        async with self._service.speak(
            "wyoming", text or asked.text, voice.name, options
        ) as speaking:
            await self._write("audio-start", shape)
            async for audio in speaking.streamed(Coding("pcm", rate)):
                await self._write("audio-chunk", shape, audio)
            await self._write("audio-stop", {})

    async def _report(self, error: HTTPError) -> None:
        if error.code == "slow_consumer":
            self._writer.transport.abort()
        else:
            await self._write("error", {"text": str(error), "code": error.code})

    async def _read(self) -> tuple[str, dict[str, Any]]:
        header = _Header.read(json_object(await self._reader.readline()))
        sizes = header.data_length or 0, header.payload_length or 0
        if sum(sizes) > (limit := self._service.settings.max_message_bytes):
            await self._report(failure := too_large("the event", limit))
            raise failure
        rest = await self._reader.readexactly(sum(sizes))
        data = json_object(rest[: sizes[0]]) if sizes[0] else {}
        return header.type, (header.data or {}) | data

    async def _write(self, kind: str, data: dict[str, Any], payload: bytes = b"") -> None:
        if self._writer.is_closing():
            return
        encoded = to_json(data)
        header = {"type": kind, "data_length": len(encoded), "payload_length": len(payload)}
        self._writer.write(b"%b\n%b%b" % (to_json(header), encoded, payload))
        with suppress(ConnectionError):  # The reading side will find that too, and cancel this.
            await promptly(self._writer.drain())


async def _info(service: Service) -> dict[str, Any]:
    def artifact(name: str, description: str) -> dict[str, Any]:
        known = {"installed": True, "version": version()}
        attribution = {"name": "sonant", "url": ""}
        return {"name": name, "description": description, "attribution": attribution, **known}

    languages = list(service.facts.languages) or ["en"]
    names = [DEFAULT, *await service.catalog.names()]
    voices = [artifact(name, name) | {"languages": languages} for name in names]
    program = artifact("sonant", service.facts.name)
    return {"tts": [program | {"supports_synthesize_streaming": True, "voices": voices}]}
