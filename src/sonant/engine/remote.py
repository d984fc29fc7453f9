"""A front end in one process, against a core in another."""

import socket
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from sonant.arrays import Array
from sonant.background import in_background
from sonant.channel import Channel
from sonant.engine.api import Engine
from sonant.engine.core.messages import Deliver, Failed, Finished, Message, Submission
from sonant.engine.frontend.client import Client
from sonant.errors import ModelError
from sonant.models.base import Prefix, Segment

_Segments = Callable[[], list[Segment] | None]


class SharedCore:
    """Serves an engine's core to the `RemoteEngine` at the other end of a socket."""

    def __init__(self, engine: Engine, link: socket.socket) -> None:
        self._loaded, self._channel = engine._loaded, Channel(link, "a front end")
        model = self._loaded.model
        self._description = model.reload, model.origin, engine.info, engine._client.limits
        self._connection = self._loaded.connect(self._deliver)
        self._channel.start(self._serve, lambda _: self._connection.close())

    def _deliver(self, message: Message) -> None:
        self._channel.send("deliver", message)

    def _serve(self, method: str, *arguments: Any) -> Any:
        if method == "describe":
            return self._description
        if method == "encode":
            return in_background(partial(self._connection.encode, *arguments), "sonant-encode")
        if method == "submit" and (prefix := (sequence := arguments[0].sequence).prefix):
            sequence.prefix = Prefix(prefix.key, self._fetcher(arguments[0].stream))
        return getattr(self._connection, method)(*arguments)

    def _fetcher(self, stream: int) -> _Segments:
        """A prefix can take megabytes, so it crosses only when the core lacks it."""
        asked: list[Future[list[Segment]]] = []

        def segments() -> list[Segment] | None:
            if not asked:
                asked.append(self._channel.call("prefix", stream))
                asked[0].add_done_callback(lambda _: self._loaded.post(lambda _: None))  # Wakes it.
            return asked[0].result() if asked[0].done() else None

        return segments


class _RemoteConnection:
    def __init__(self, link: socket.socket) -> None:
        self.channel = Channel(link, "the engine's process")
        self._deliver: Deliver = lambda _: None
        self._prefixes: dict[int, list[Prefix | None]] = {}  # of each stream's queued sequences
        self._finished = SimpleQueue[int]()  # streams that the core has not been told to close
        self.channel.start(self._serve, lambda error: self._deliver(Failed(None, error)))

    def attach(self, deliver: Deliver) -> "_RemoteConnection":
        self._deliver = deliver
        return self

    def submit(self, submission: Submission) -> None:
        sequence = submission.sequence
        self._prefixes.setdefault(submission.stream, []).append(prefix := sequence.prefix)
        # Random draws are made here, since front ends are many and the core is one.
        sequence.inputs = {
            name: next(source(max(sequence.limit, 1))) if callable(source) else source
            for name, source in sequence.inputs.items()
        }
        sequence.prefix = prefix and Prefix(prefix.key, list)
        with suppress(Empty):
            while True:
                self.channel.send("cancel", self._finished.get_nowait())
        self.channel.send("submit", submission)

    def cancel(self, stream: int) -> None:
        if self._prefixes.pop(stream, None):
            self.channel.send("cancel", stream)
        else:  # It holds no slot, so its end can share a write with the next submission.
            self._finished.put(stream)

    def encode(self, stream: int | None, *arguments: Any) -> dict[str, Array]:
        outputs: dict[str, Array] = self.channel.call("encode", stream, *arguments).result()
        return outputs

    def end_encoding(self, stream: int) -> None:
        self.channel.send("end_encoding", stream)

    def close(self) -> None:
        self.channel.close()

    def _serve(self, method: str, content: Any) -> Any:
        if method == "prefix":
            prefix = self._prefixes[content][0]
            assert prefix
            return in_background(prefix.segments, "sonant-prefix")
        if isinstance(content, Finished) and (queued := self._prefixes.get(content.stream)):
            del queued[0]
        return self._deliver(content)


class RemoteEngine(Engine):
    """It reads the model's tokenizer and tables for itself, and loads no weights."""

    def __init__(self, link: socket.socket) -> None:
        connection = _RemoteConnection(link)
        try:
            reload, origin, info, limits = connection.channel.call("describe").result()
            if (model := reload()).origin != origin:
                raise ModelError(f"the files of {info.name} have changed; restart the server")
            self._start(info, Client(model, connection.attach, limits), connection.close)
            connection.channel.call("describe").result()  # It raises if the core went meanwhile.
        except BaseException:
            connection.close()
            raise
