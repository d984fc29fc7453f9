"""The engine as callers see it."""

import weakref
from collections.abc import AsyncIterable, Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from sonant.arrays import Array
from sonant.audio.recordings import Source
from sonant.backends.base import Backend
from sonant.engine.core.loaded import LoadedModel
from sonant.engine.dialogue.conversation import Conversation
from sonant.engine.dialogue.transcription import Transcript, transcribe, transcribe_live
from sonant.engine.frontend.batch import BulkGenerator
from sonant.engine.frontend.client import Client, Limits
from sonant.engine.frontend.prepare import PreparedRequest
from sonant.engine.frontend.stream import Stream
from sonant.engine.request import Fragment, LiveText, Options, Request
from sonant.engine.results import ModelInfo, Speech
from sonant.engine.stages import Backbone
from sonant.errors import InputError, SonantError
from sonant.models.base import Model
from sonant.models.messages import Message, Mode, Tool
from sonant.weights.precision import Precision

if TYPE_CHECKING:  # It imports asyncio, which a command that speaks once does without.
    from sonant.engine.frontend.async_stream import AsyncStream

_T = TypeVar("_T")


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
        self._loaded = loaded = LoadedModel(model, backend, precision, max_requests, kv_bytes)
        info = describe_model(model, backend, precision, max_requests)
        limits = Limits(max_requests, loaded.bulk_limit, loaded.room)
        self._start(info, Client(model, loaded.connect, limits), loaded.close)

    def _start(self, info: ModelInfo, client: Client, close: Callable[[], None]) -> None:
        self.info, self._client, self._close = info, client, weakref.finalize(client, close)
        self.name, self.sample_rate, self.listens = info.name, info.sample_rate, info.listens
        self.voices, self.languages = info.voices, info.languages
        self.device, self.precision = info.device, info.precision
        self.max_requests = info.max_requests

    def generate(self, text: str, **options: Unpack[Options]) -> Speech:
        """Says a whole text. The options are those of `Request`."""
        return self._generate(Request(text, **options))

    async def agenerate(self, text: str, **options: Unpack[Options]) -> Speech:
        """`generate` for asyncio. Cancelling the task cancels the request."""
        from sonant.engine.frontend.async_stream import cancellable

        return await cancellable(partial(self._generate, Request(text, **options)))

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
        # Prepared first, so that a bad request is found before any is spoken.
        each = self._prepare_each(requests)
        prepared = each if return_exceptions else list(map(_or_raise, each))
        with closing(BulkGenerator(self._client).speak(prepared)) as results:
            return list(results if return_exceptions else map(_or_raise, results))

    def generate_each(
        self, requests: Iterable[Request | str]
    ) -> Generator[Speech | SonantError, None, None]:
        """Like `generate_batch` with `return_exceptions`, but lazy, so its memory stays flat."""
        return BulkGenerator(self._client).speak(self._prepare_each(requests))

    def stream(self, text: str | Iterable[Fragment], **options: Unpack[Options]) -> Stream:
        """Says a text, or fragments of one as they arrive, and gives audio as it is made."""
        if isinstance(text, AsyncIterable):
            raise InputError("an async text needs astream")
        return Stream(
            _request(text, options), None if isinstance(text, str) else text, self._client
        )

    def astream(self, text: str | LiveText, **options: Unpack[Options]) -> "AsyncStream":
        """`stream` for asyncio. The fragments may come from an async iterable."""
        from sonant.engine.frontend.async_stream import AsyncStream

        fragments = None if isinstance(text, str) else text
        return AsyncStream(_request(text, options), fragments, self._client)

    def transcribe(self, recording: Source, *, language: str | None = None) -> Transcript:
        """Writes down a recording: a path, a file's bytes or `(samples, rate)`."""
        return transcribe(self._client, recording, language)

    async def atranscribe(self, recording: Source, *, language: str | None = None) -> Transcript:
        """`transcribe` for asyncio. Cancelling the task cancels the request."""
        from sonant.engine.frontend.async_stream import cancellable

        return await cancellable(partial(transcribe, self._client, recording, language))

    def transcribe_live(
        self, chunks: Iterable[Array], sample_rate: int
    ) -> Generator[str, None, None]:
        """Gives fragments of text while arrays of samples arrive."""
        return transcribe_live(self._client, chunks, sample_rate)

    def conversation(
        self,
        system: str | None = None,
        *,
        instructions: str = "",
        tools: Sequence[Tool] = (),
        history: Iterable[Message] = (),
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
        chat = Conversation(self._client, system, mode, max_steps, request)
        chat.configure(instructions=instructions, tools=tools)
        chat.history = history
        return chat

    def backbone(self) -> Backbone:
        """A context to run stage by stage, for a loop of your own."""
        return Backbone(self._client, self._loaded)

    def close(self) -> None:
        """Frees the device. Requests under way raise GenerationError."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        from sonant.engine.frontend.async_stream import cancellable

        await cancellable(lambda _: self.close())

    def __repr__(self) -> str:
        return f"<sonant.Engine {self.name} on {self.info.hardware}; {self.precision}>"

    def _generate(self, request: Request, stop: Future[None] | None = None) -> Speech:
        prepared = PreparedRequest(request, self._client)
        with closing(BulkGenerator(self._client, stop).speak([prepared])) as results:
            return _or_raise(next(results))

    def _prepare_each(
        self, requests: Iterable[Request | str]
    ) -> Iterable[PreparedRequest | SonantError]:
        if isinstance(requests, str) or not isinstance(requests, Iterable):
            raise InputError("generate_batch takes a list of requests; for one, use generate")
        return map(self._prepare, requests)

    def _prepare(self, request: Request | str) -> PreparedRequest | SonantError:
        try:
            request = request if isinstance(request, Request) else Request(request)
            return PreparedRequest(request, self._client)
        except SonantError as error:
            return error


def describe_model(
    model: Model[Any], backend: Backend, precision: Precision, max_requests: int
) -> ModelInfo:
    return ModelInfo(
        name=model.name,
        sample_rate=model.sample_rate,
        frame_s=model.frame_s,
        voices=tuple(model.presets),
        default_voice=model.default_voice,
        languages=tuple(model.languages),
        clones=model.clones,
        takes_instruction=model.takes_instruction,
        listens=model.dialogue is not None,
        calls_tools=bool(model.dialogue and model.dialogue.calls_tools),
        device=backend.name,
        hardware=backend.describe(),
        precision=str(precision),
        max_requests=max_requests,
    )


def _request(text: object, options: Options) -> Request:
    if isinstance(text, str):
        return Request(text, **options)
    if isinstance(text, bytes | bytearray) or not isinstance(text, Iterable | AsyncIterable):
        raise InputError(f"text must be a str or an iterable of them, not {type(text).__name__}")
    return Request("", **options)


def _or_raise(result: _T | SonantError) -> _T:
    if isinstance(result, SonantError):
        raise result
    return result
