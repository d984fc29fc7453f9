"""The engine from an event loop, which no request may hold for long."""

import asyncio
import threading
import tracemalloc

import numpy as np
import pytest

from sonant.audio.encoding import encode
from sonant.engine.frontend import async_stream
from sonant.engine.introspection import usage
from tests.support.scripted import Scripted, Watched, heard, scripted_engine, talk


def test_agenerate_equals_generate_and_the_engine_closes_with_its_block():
    async def main():
        async with scripted_engine() as engine:
            speech = await engine.agenerate("Hello there.", seed=1)
            assert np.array_equal(speech.audio, engine.generate("Hello there.", seed=1).audio)
        await engine.agenerate("Too late.")

    with pytest.raises(Exception, match="closed"):
        asyncio.run(main())


def test_cancelling_agenerate_cancels_its_request():
    async def main(engine):
        reached, resume = backend.hold_at("head", 3)
        task = asyncio.create_task(engine.agenerate("A", raw=True))
        assert await asyncio.to_thread(reached.wait, 10)
        task.cancel()
        await asyncio.wait([task], timeout=10)
        resume.set()
        return task.cancelled()

    backend = Watched()
    with scripted_engine(Scripted(lambda spec: talk(900)), backend) as engine:
        assert asyncio.run(main(engine))
        assert usage(engine) == (0, 0, 0)
    assert backend.count("head") == 3


def test_a_stream_comes_as_encoded_bytes_at_a_chosen_rate():
    async def listen(engine):
        return [data async for data in engine.astream("Hi.").encoded("mulaw", sample_rate=8000)]

    with scripted_engine() as engine:
        expected = encode(engine.generate("Hi.").audio, 24000, "mulaw", 8000)
        assert b"".join(engine.stream("Hi.").encoded("mulaw", sample_rate=8000)) == expected
        assert b"".join(asyncio.run(listen(engine))) == expected
        with pytest.raises(ValueError, match="format"), engine.stream("Hi.") as stream:
            stream.encoded("gramophone")
        assert usage(engine) == (0, 0, 0)


@pytest.mark.parametrize("speed", [0.25, 1, 4])
def test_long_pauses_take_no_memory_and_let_other_tasks_run(speed, monkeypatch):
    monkeypatch.setattr(async_stream, "_TURN_S", -1)

    async def main(engine):
        turns, samples = 0, 0

        async def other():
            nonlocal turns
            while True:
                turns += 1
                await asyncio.sleep(0)

        task = asyncio.create_task(other())
        async for chunk in engine.astream("[pause 30] " * 30, speed=speed):
            samples += len(chunk)
        task.cancel()
        return turns, samples

    with scripted_engine() as engine:
        engine.generate("Hi.", speed=speed)
        tracemalloc.start()
        turns, samples = asyncio.run(main(engine))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert samples == 900 * 24000
    assert turns >= 900 and peak < 2e6


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("text", "on_loop"),
    [("Hi there.", True), ("a-\n" * 300, False), ("[voice:voice7] Hi there.", False)],
)
def test_only_quick_text_work_is_done_on_the_loop(text, on_loop, live):
    async def main(engine):
        async with engine.astream(iter([text]) if live else text) as stream:
            await anext(stream)

    model, threads = Scripted(), []
    with scripted_engine(model) as engine:
        engine.generate("The default voice is ready.")
        model.piece_seed = lambda *_: threads.append(threading.current_thread()) or 0
        asyncio.run(main(engine))
    assert (threads[0] is threading.current_thread()) == on_loop


def test_a_slow_reader_keeps_only_its_own_audio():
    async def main(engine):
        async with engine.astream("A", raw=True) as slow:
            assert len(heard([chunk async for chunk in engine.astream("B", raw=True)]))
            return [event.pcm for event in slow._mailbox.events if hasattr(event, "pcm")]

    with scripted_engine(Scripted(lambda spec: talk(40))) as engine:
        unread = asyncio.run(main(engine))
    assert unread and all(isinstance(pcm, bytes) for pcm in unread)
