"""The engine as callers see it."""

import weakref
from collections import deque
from collections.abc import AsyncIterable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from sonant.arrays import Array
from sonant.audio.recordings import Source
from sonant.backends.base import Backend
from sonant.engine.bulk import Bulk
from sonant.engine.contexts import PREFIXES
from sonant.engine.conversation import Conversation
from sonant.engine.device import DeviceThread
from sonant.engine.encoders import Encoders
from sonant.engine.exchanges import Services
from sonant.engine.request import Fragment, LiveText, Options, Request
from sonant.engine.results import Speech
from sonant.engine.scheduler import Scheduler
from sonant.engine.stepping import Backbone
from sonant.engine.streams import Stream
from sonant.engine.transcription import Transcript, transcribe, transcribe_live
from sonant.engine.utterance import Utterance
from sonant.engine.voices import VoiceCache
from sonant.errors import InputError, OverloadedError, SonantError, VoiceError
from sonant.models.base import Model
from sonant.models.dialogue import Mode
from sonant.weights.precision import Precision

if TYPE_CHECKING:
    from sonant.engine.async_streams import AsyncStream

_T = TypeVar("_T")
_FEWEST_BULK_SLOTS = 16


class Engine:
    """A loaded model, safe to share between threads. Make one with `sonant.load`."""

    def __init__(
        self,
        model: Model[Any],
        backend: Backend,
        precision: Precision,
        max_requests: int,
        kv_bytes: int | None,
    ) -> None:
        self.name: str = model.name
        self.sample_rate: int = model.sample_rate
        self.voices: Sequence[str] = tuple(model.presets)
        self.languages: Sequence[str] = tuple(model.languages)
        self.listens: bool = model.dialogue is not None
        self.device: str = backend.name
        self.precision: str = str(precision)
        self.max_requests: int = max_requests
        self._model, self._backend, self._precision = model, backend, precision

        # Bulk work has slots of its own, so that it can never keep a listener out.
        bulk_slots = max(max_requests // 2, _FEWEST_BULK_SLOTS)
        capacity = backend.capacity(max_requests + bulk_slots + PREFIXES, kv_bytes)
        self._bulk_limit = min(bulk_slots, capacity.batch)
        self._tickets = deque([None] * max_requests)  # Its pop and append are atomic.
        self._thread = DeviceThread()
        self._encoders = Encoders(model, backend, self._thread)
        self._voices = VoiceCache(model, self._encoders)
        load = partial(backend.load, model.programs, model.origin, precision, capacity)

        def build() -> Scheduler:
            scheduler = Scheduler(load(), model.programs, capacity, self._bulk_limit)
            self._room = scheduler.contexts.room
            return scheduler

        try:
            self._thread.start(build)
            if backend.loads_ahead:
                with suppress(VoiceError):
                    self._encoders.load()
        except BaseException:
            self._thread.stop(wait=False)
            raise
        self._stop = weakref.finalize(self, self._thread.stop)

    def generate(self, text: str, **options: Unpack[Options]) -> Speech:
        """Says a whole text. The options are those of `Request`."""
        return self.generate_batch([Request(text, **options)])[0]

    @overload
    def generate_batch(
        self, requests: Iterable[Request | str], *, return_exceptions: Literal[False] = False
    ) -> list[Speech]: ...

    @overload
    def generate_batch(
        self, requests: Iterable[Request | str], *, return_exceptions: Literal[True]
    ) -> list[Speech | SonantError]: ...

    def generate_batch(
        self, requests: Iterable[Request | str], *, return_exceptions: bool = False
    ) -> Sequence[Speech | SonantError]:
        """Says many texts at once, and returns them in order.

        With `return_exceptions`, a request that fails has its error in its place.
        """
        if isinstance(requests, str) or not isinstance(requests, Iterable):
            raise InputError("generate_batch takes a list of requests; for one, use generate")
        # Prepared first, so that a bad request is found before any is spoken.
        utterances = self._utterances(requests)
        prepared = utterances if return_exceptions else list(map(_or_raise, utterances))
        with closing(self._speak(prepared)) as results:
            return list(results if return_exceptions else map(_or_raise, results))

    def stream(self, text: str | Iterable[Fragment], **options: Unpack[Options]) -> Stream:
        """Says a text, or fragments of one as they arrive, and gives audio as it is made."""
        if isinstance(text, AsyncIterable):
            raise InputError("an async text needs astream")
        request, release = _request(text, options), self._admit()
        try:
            utterance = self._utterance(request)
        except BaseException:
            release()
            raise
        return Stream(utterance, None if isinstance(text, str) else text, self._thread, release)

    def astream(self, text: str | LiveText, **options: Unpack[Options]) -> "AsyncStream":
        """`stream` for asyncio. The fragments may come from an async iterable."""
        from sonant.engine.async_streams import AsyncStream

        prepare = partial(self._prepare, _request(text, options))
        fragments = None if isinstance(text, str) else text
        return AsyncStream(prepare, fragments, self._thread, self._admit(), self.sample_rate)

    def transcribe(self, recording: Source, *, language: str | None = None) -> Transcript:
        """Writes down a recording: a path, a file's bytes or `(samples, rate)`."""
        return transcribe(self._services("transcribe"), recording, language)

    def transcribe_live(
        self, chunks: Iterable[Array], sample_rate: int
    ) -> Generator[str, None, None]:
        """Gives fragments of text while arrays of samples arrive."""
        return transcribe_live(self._services("transcribe"), chunks, sample_rate)

    def conversation(
        self,
        system: str | None = None,
        *,
        mode: Mode = "interleaved",
        max_steps: int | None = None,
        seed: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        options: Mapping[str, object] | None = None,
    ) -> Conversation:
        """Starts a conversation. A reply has at most `max_steps` tokens and frames.

        The sampling settings are for its audio. Those for its text are among the model's `options`.
        """
        request = Request(
            "",
            seed=seed,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            options=options,
        )
        return Conversation(self._services("converse"), system, mode, max_steps, request)

    def backbone(self) -> Backbone:
        """A context to run step by step, for a loop of your own."""
        return Backbone(self._services("give text logits"))

    def close(self) -> None:
        """Frees the device. Requests under way raise GenerationError."""
        self._stop()
        self._encoders.unload()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<sonant.Engine {self.name} on {self._backend.describe()}; {self.precision}>"

    def _services(self, wish: str) -> Services:
        model, device, limits = self._model, self._thread, (self._room, self._bulk_limit)
        if model.dialogue is None:
            raise InputError(
                f"{self.name} only speaks, so it cannot {wish}; "
                "`sonant models` lists the models that listen"
            )
        return Services(model, model.dialogue, device, self._encoders, self._admit, *limits)

    def _utterance(self, request: Request) -> Utterance:
        return Utterance(request, self._model, self._voices)

    async def _prepare(self, request: Request) -> Utterance:
        import asyncio

        # A thread keeps a new voice from blocking the loop, but costs more than a ready one.
        if self._voices.is_ready(request):
            return self._utterance(request)
        return await asyncio.to_thread(self._utterance, request)

    def _utterances(
        self, requests: Iterable[Request | str]
    ) -> Generator[Utterance | SonantError, None, None]:
        for request in requests:
            try:
                yield self._utterance(request if isinstance(request, Request) else Request(request))
            except SonantError as error:
                yield error

    def _speak(
        self, utterances: Iterable[Utterance | SonantError]
    ) -> Generator[Speech | SonantError, None, None]:
        """Lazy and in order, so a source of any length is spoken in flat memory."""
        release = self._admit()
        try:
            yield from Bulk(self._thread, 2 * self._bulk_limit).speak(utterances)
        finally:
            release()

    def _admit(self) -> Callable[[], None]:
        """Takes a ticket. What it returns gives that back, and keeps the engine alive."""
        self._thread.require_open()
        try:
            self._tickets.pop()
        except IndexError:
            raise OverloadedError(
                f"{self.max_requests} requests are already open; try again, or raise max_requests"
            ) from None
        return self._release

    def _release(self) -> None:
        self._tickets.append(None)


def _request(text: object, options: Options) -> Request:
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InputError(f"text must be a str or an iterable of them, not {type(text).__name__}")
    return Request(text if isinstance(text, str) else "", **options)


def _or_raise(result: _T | SonantError) -> _T:
    if isinstance(result, SonantError):
        raise result
    return result
