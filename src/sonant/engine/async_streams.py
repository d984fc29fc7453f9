"""Audio as it is made, for asyncio."""

import asyncio
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from functools import partial
from typing import NoReturn, Self

from sonant.arrays import Floats
from sonant.audio.subtitles import TimedWord
from sonant.engine.device import DeviceThread
from sonant.engine.live import BACKLOG, Arrival, LiveParts
from sonant.engine.mailboxes import Mailbox
from sonant.engine.playback import Playback
from sonant.engine.request import Fragment, LiveText
from sonant.engine.results import Stats
from sonant.engine.streams import Feeder, run_all
from sonant.engine.utterance import Utterance


class AsyncStream:
    """An async iterator of float32 chunks. Closing or dropping it cancels the request.

    Work starts with `async with` or the first read. That is also where an unusable voice or
    setting raises, since preparing a voice can take a while and must not block the loop.
    """

    def __init__(
        self,
        prepare: Callable[[], Awaitable[Utterance]],
        fragments: LiveText | None,
        device: DeviceThread,
        release: Callable[[], None],
        sample_rate: int,
    ) -> None:
        self.sample_rate = sample_rate
        self._prepare, self._fragments, self._device = prepare, fragments, device
        self._mailbox = Mailbox()
        self._playback: Playback | None = None
        self._steps: list[Callable[[], object]] = [release, partial(self._mailbox.put, None)]
        self._end = weakref.finalize(self, run_all, self._steps)

    @property
    def stats(self) -> Stats | None:
        """None before work starts. Covers the pieces read so far, and is final at the end."""
        return self._playback.stats if self._playback else None

    @property
    def words(self) -> Sequence[TimedWord]:
        """With `word_timings`, grows as each piece is read."""
        return self._playback.utterance.words if self._playback else ()

    def __iter__(self) -> NoReturn:
        raise TypeError("read astream with `async for`, or use stream")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Floats:
        await self._start()
        try:
            while self._playback and self._end.alive:
                while self._mailbox.events:
                    self._playback.receive(self._mailbox.events.popleft())
                if (chunk := self._playback.poll()) is not None:
                    return chunk
                if self._playback.finished:
                    break
                await self._mailbox.wait(self._playback.patience)
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopAsyncIteration

    def close(self) -> None:
        if self._playback:
            self._playback.seal()
        self._end()

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _start(self) -> None:
        if self._playback or not self._end.alive:
            return
        try:
            self._mailbox.attach()
            utterance = await self._prepare()
            if self._end.alive:
                live = self._listen(utterance)
                self._playback = Playback(utterance, self._device, self._mailbox.put, live)
                self._steps.insert(0, partial(self._device.cancel, self._playback.lane))
                self._playback.top_up()
        except BaseException:
            self.close()
            raise

    def _listen(self, utterance: Utterance) -> LiveParts | None:
        if self._fragments is None:
            return None
        if not isinstance(self._fragments, AsyncIterable):
            feeder = Feeder(self._fragments, self._mailbox.put)
            self._steps.append(feeder.stop)
            return LiveParts(utterance, feeder.taken)
        credits = asyncio.Semaphore(BACKLOG)
        task = asyncio.create_task(_feed(self._fragments, self._mailbox, credits))
        self._steps.append(partial(self._mailbox.call, task.cancel))
        return LiveParts(utterance, credits.release)


async def _feed(
    fragments: AsyncIterable[Fragment], mailbox: Mailbox, credits: asyncio.Semaphore
) -> None:
    try:
        async for fragment in fragments:
            await credits.acquire()
            mailbox.put(Arrival(fragment))
    except Exception as error:
        mailbox.put(Arrival(over=True, error=error))
    else:
        mailbox.put(Arrival(over=True))
