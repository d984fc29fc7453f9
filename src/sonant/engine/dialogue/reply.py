"""The model's answer, as its reader gets it."""

import weakref
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Self

import numpy as np

from sonant.arrays import Floats
from sonant.engine.dialogue.turns import Turn
from sonant.engine.frontend.client import Client
from sonant.engine.results import CANCELLED, Meter, Stats
from sonant.models.base import END
from sonant.models.dialogue import ChatAnswer
from sonant.models.messages import Message, Mode, ToolCall

BAD_TOOL_CALL = "bad_tool_call"


class Reply:
    """Events in the order they were made, for `for` or `async for`: `str` for text, and float32
    arrays for audio. Closing it early interrupts the model, which remembers only what was read.
    """

    def __init__(
        self,
        client: Client,
        answer: ChatAnswer,
        mode: Mode,
        meter: Meter,
        prompt_tokens: int,
        keep: Hashable | None = None,
    ) -> None:
        self.sample_rate: int = client.model.sample_rate
        self.text: str = ""
        self.prompt_tokens = prompt_tokens
        self._answer, self._frame = answer, client.model.frame_samples
        self._chunks, self._samples = list[Floats](), 0
        self._final: tuple[Stats, Message] | None = None
        with ExitStack() as cleanup:
            cleanup.callback(client.admit())
            # Text alone has no listener who could run dry.
            self._turn = Turn(client, answer, keep=keep, bulk=mode == "text", meter=meter)
            cleanup.callback(self._turn.close)
            self._end = weakref.finalize(self, cleanup.pop_all().close)

    @property
    def audio(self) -> Floats:
        """Like `text`, all that has been read so far."""
        return np.concatenate([np.zeros(0, np.float32), *self._chunks])

    @property
    def message(self) -> Message:
        """What has been read so far, as a history holds it."""
        received = None if self._turn.result else (len(self.text), -(-self._samples // self._frame))
        return self._final[1] if self._final else self._answer.message(received)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """Known once the reply has run to its end."""
        return tuple(self.message.tool_calls)

    @property
    def stats(self) -> Stats:
        """Final once the reply has ended. Until it has run to its end, `reason` is `cancelled`."""
        reason = self._turn.result.reason if self._turn.result else CANCELLED
        if reason == END and self._answer.audible_frames is not None and not self.tool_calls:
            reason = BAD_TOOL_CALL
        return self._final[0] if self._final else self._turn.meter.stats(reason, self._samples)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str | Floats:
        try:
            while (event := self._poll()) is None and not self._final:
                self._turn.mailbox.wait()
        except BaseException:
            self.close()
            raise
        if event is None:
            raise StopIteration
        return event

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str | Floats:
        from asyncio import get_running_loop

        try:
            while (event := self._poll()) is None and not self._final:
                await self._turn.mailbox.wait_on(get_running_loop())
        except BaseException:
            self.close()
            raise
        if event is None:
            raise StopAsyncIteration
        return event

    def close(self) -> None:
        """Safe from any thread, even while another waits for an event."""
        self._final = self._final or (self.stats, self.message)
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _poll(self) -> str | Floats | None:
        while (event := self._turn.poll()) is not None and not self._final:
            if isinstance(event, str):
                self.text += event
                return event
            if (frames := self._answer.audible_frames) is not None:
                event = event[: max(frames * self._frame - self._samples, 0)]
            if len(event):
                self._chunks.append(event)
                self._samples += len(event)
                return event
        if self._turn.over:
            self.close()
        return None
