"""Wyoming, which Home Assistant speaks: over TCP, a JSON line, then its data, then its payload."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field
from pydantic_core import to_json

from sonant.audio.recordings import Recording, read_whole
from sonant.audio.samples import to_mono
from sonant.engine.request import Options
from sonant.server.catalog import DEFAULT
from sonant.server.connections import Watchdog
from sonant.server.contexts import Context, TextPart
from sonant.server.errors import HTTPError, as_http_error, new_id, request_id, too_large
from sonant.server.fields import Fields, Name, check_upload, json_object
from sonant.server.service import Service
from sonant.server.settings import MAX_CONTEXTS, MAX_RECORDING_S, STALL_S
from sonant.server.speaking import Coding
from sonant.server.status import version

_PROTOCOL = "wyoming"


class _Header(Fields):
    type: Name
    data: dict[str, Any] | None = None
    data_length: int | None = Field(None, ge=0)
    payload_length: int | None = Field(None, ge=0)


class _Choice(Fields):
    """A voice, or a model to transcribe with."""

    name: Name | None = None
    language: Name | None = None


class _Synthesize(Fields):
    text: str = ""
    voice: _Choice | None = None
    text_format: str | None = None

    @property
    def voice_name(self) -> str | None:
        return self.voice.name if self.voice else None

    def options(self) -> Options:
        options = Options(language=self.voice.language if self.voice else None)
        if self.text_format == "ssml":  # Normalising is what takes the tags out.
            options["normalize"] = True
        return options


class _AudioFormat(Fields):
    rate: int
    width: Literal[1, 2, 4]
    channels: int = Field(ge=1, le=32)


async def serve_wyoming(service: Service, listener: socket.socket) -> asyncio.Server:
    limit = service.settings.max_message_bytes
    return await asyncio.start_server(partial(_serve, service), sock=listener, limit=limit)


async def _serve(
    service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    request_id.set(new_id("req"))
    peer = _Peer(reader, writer, service.settings.max_message_bytes)
    # What is not Wyoming ends the connection, so a web page cannot post events to this port.
    # Python 3.11 prints a traceback for a handler that ends cancelled, as idle ones do at exit.
    with suppress(OSError, EOFError, ValueError, HTTPError, asyncio.CancelledError):
        try:
            await _Connection(service, peer).run()
        finally:
            await peer.close()


class _Peer:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, limit: int
    ) -> None:
        self._reader, self._writer, self._limit = reader, writer, limit
        self._watchdog = Watchdog(writer.transport)

    async def read(self, patience: float | None) -> tuple[str, dict[str, Any], bytes]:
        """`patience` is for an event's start. The rest must always follow soon."""
        async with asyncio.timeout(patience):
            first = await self._reader.readexactly(1)
        async with asyncio.timeout(STALL_S):
            header = _Header.read(json_object(first + await self._reader.readline()))
            sizes = header.data_length or 0, header.payload_length or 0
            if sum(sizes) > self._limit:
                await self.report(error := too_large("the event", self._limit))
                raise error
            rest = await self._reader.readexactly(sum(sizes))
        data = json_object(rest[: sizes[0]]) if sizes[0] else {}
        return header.type, (header.data or {}) | data, rest[sizes[0] :]

    async def write(self, kind: str, data: dict[str, Any], payload: bytes = b"") -> None:
        if self._writer.is_closing():
            return
        encoded = to_json(data)
        header = {"type": kind, "data_length": len(encoded), "payload_length": len(payload)}
        self._writer.write(b"%b\n%b%b" % (to_json(header), encoded, payload))
        with suppress(ConnectionError):  # The reading side will find that too, and cancel this.
            await self._writer.drain()
            self._watchdog.progress()

    async def report(self, error: Exception) -> None:
        failure = as_http_error(error)
        await self.write("error", {"text": str(failure), "code": failure.code})

    def hang_up(self) -> None:
        self._writer.close()

    async def close(self) -> None:
        try:
            self.hang_up()
            await self._writer.wait_closed()
        finally:
            self._watchdog.stop()


class _StreamedText(Context):
    protocol = _PROTOCOL

    def __init__(self, service: Service, peer: _Peer, asked: _Synthesize) -> None:
        self.shape = _shape(service.catalog.default.sample_rate)
        coding = Coding("pcm", self.shape["rate"])
        super().__init__(service, None, asked.voice_name, asked.options(), coding)
        self._peer = peer

    async def send_audio(self, data: bytes) -> None:
        await self._peer.write("audio-chunk", self.shape, data)


class _Upload:
    """Audio to transcribe, which counts as an upload until it is closed."""

    def __init__(self, service: Service, asked: dict[str, Any], format: dict[str, Any]) -> None:
        self.asked, self._format = _Choice.read(asked), _AudioFormat.read(format)
        self.model = service.catalog.listener(self.asked.name, self.asked.language)
        self._data, self._held = bytearray(), ExitStack()
        self._held.enter_context(service.upload())

    def add(self, payload: bytes) -> None:
        check_upload(len(self._data) + len(payload))
        self._data += payload

    def samples(self) -> Recording | None:
        width, channels = self._format.width, self._format.channels
        if not (count := len(self._data) // (width * channels) * channels):
            return None
        mono = to_mono(np.frombuffer(self._data, f"<i{width}", count).reshape(-1, channels))
        return read_whole((mono, self._format.rate), MAX_RECORDING_S)

    def close(self) -> None:
        self._held.close()


class _Connection:
    """It answers in order, and keeps reading meanwhile to notice at once when the client leaves."""

    def __init__(self, service: Service, peer: _Peer) -> None:
        self._service, self._peer = service, peer
        self._answers = asyncio.Queue[Callable[[], Awaitable[None]]]()
        self._recordings = set[_Upload]()

    async def run(self) -> None:
        answering = asyncio.create_task(self._answer_all())
        try:
            transcribe: dict[str, Any] = {}
            while True:
                kind, data, _ = await self._next(None)
                if kind == "transcribe":
                    transcribe = data
                elif kind == "audio-start":
                    await self._read_audio(transcribe, data)
                    transcribe = {}
                elif kind == "synthesize-start":
                    await self._read_text(data)
                elif kind == "synthesize":
                    await self._queue(partial(self._speak_whole, data))
        finally:
            answering.cancel()
            await asyncio.wait([answering])
            for recording in self._recordings:
                recording.close()

    async def _next(self, patience: float | None) -> tuple[str, dict[str, Any], bytes]:
        """The next event, after answering those that may come at any time."""
        while True:
            kind, data, payload = await self._peer.read(patience)
            if kind == "ping":
                await self._peer.write("pong", {"text": data.get("text")})
            elif kind == "describe":
                try:
                    await self._peer.write("info", await _info(self._service))
                except HTTPError as error:
                    await self._peer.report(error)
            else:
                return kind, data, payload

    async def _queue(self, answer: Callable[[], Awaitable[None]]) -> None:
        if self._answers.qsize() >= MAX_CONTEXTS:
            message = f"a connection may have {MAX_CONTEXTS} requests waiting"
            await self._peer.report(error := HTTPError(429, "too_many_contexts", message))
            raise error
        self._answers.put_nowait(answer)

    async def _answer_all(self) -> None:
        while True:
            answer = await self._answers.get()
            try:
                await answer()
            except Exception as error:
                await self._peer.report(error)

    async def _speak_whole(self, data: dict[str, Any]) -> None:
        asked = _Synthesize.read(data)
        speech = self._service.speak(_PROTOCOL, asked.text, asked.voice_name, asked.options())
        async with speech as speaking:
            shape = _shape(speaking.sample_rate)
            await self._peer.write("audio-start", shape)
            async for audio in speaking.streamed(Coding("pcm", shape["rate"])):
                await self._peer.write("audio-chunk", shape, audio)
            await self._peer.write("audio-stop", {})

    async def _read_text(self, start: dict[str, Any]) -> None:
        """Home Assistant waits for `synthesize-stopped`, even after an error."""
        text: _StreamedText | None = None
        try:
            text = _StreamedText(self._service, self._peer, _Synthesize.read(start))
        except HTTPError as error:
            await self._queue(partial(self._peer.report, error))
        else:
            await self._queue(partial(self._speak_streamed, text))
        await self._queue(partial(self._peer.write, "synthesize-stopped", {}))
        # Within a stream, a `synthesize` only repeats the whole text for older servers.
        while (event := await self._next(None))[0] != "synthesize-stop":
            if text and event[0] == "synthesize-chunk":
                try:
                    text.add(TextPart(_Synthesize.read(event[1]).text))
                except HTTPError as error:
                    text.abort(error)
                    text = None
        if text:
            text.close()

    async def _speak_streamed(self, text: _StreamedText) -> None:
        await self._peer.write("audio-start", text.shape)
        await text.run()
        await self._peer.write("audio-stop", {})

    async def _read_audio(self, asked: dict[str, Any], format: dict[str, Any]) -> None:
        kind = ""
        try:
            self._recordings.add(recording := _Upload(self._service, asked, format))
            while kind != "audio-stop":
                kind, _, payload = await self._next(STALL_S)
                if kind == "audio-chunk":
                    recording.add(payload)
        except HTTPError as error:
            # Home Assistant sends all its audio, and then waits for a transcript or a hang-up.
            await self._peer.report(error)
            while (await self._next(STALL_S))[0] != "audio-stop":
                pass
            raise
        await self._queue(partial(self._transcribe, recording))

    async def _transcribe(self, recording: _Upload) -> None:
        try:
            text, language = "", recording.asked.language
            if samples := await asyncio.to_thread(recording.samples):
                text = (await self._service.transcribe(recording.model, samples, language)).text
            await self._peer.write("transcript", {"text": text, "language": language})
        except Exception as error:
            await self._peer.report(error)
            self._peer.hang_up()
        finally:
            recording.close()
            self._recordings.remove(recording)


def _shape(rate: int) -> dict[str, int]:
    return {"rate": rate, "width": 2, "channels": 1}


async def _info(service: Service) -> dict[str, Any]:
    def artifact(name: str, description: str) -> dict[str, Any]:
        known = {"installed": True, "version": version()}
        attribution = {"name": "sonant", "url": ""}
        return {"name": name, "description": description, "attribution": attribution, **known}

    def spoken(name: str, languages: Sequence[str]) -> dict[str, Any]:
        return artifact(name, name) | {"languages": list(languages) or ["en"]}

    # Home Assistant sends only a voice's name, so each model's name stands for its default voice.
    catalog, voices = service.catalog, []
    for model in catalog.models:
        if await catalog.has_default_voice(model):
            voices.append(
                spoken(DEFAULT if model is catalog.default else model.name, model.languages)
            )
    voices += [spoken(voice.name, voice.languages) for voice in await catalog.voices()]
    program = artifact("sonant", catalog.default.name)
    models = [spoken(model.name, model.languages) for model in catalog.models if model.listens]
    return {
        "tts": [program | {"supports_synthesize_streaming": True, "voices": voices}],
        "asr": [program | {"models": models}] if models else [],
    }
