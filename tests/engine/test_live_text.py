import asyncio
import itertools
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

import sonant
from sonant.engine.frontend.live import BACKLOG
from tests.support.scripted import Scripted, heard, scripted_engine


@pytest.mark.parametrize(
    ("fragments", "said"),
    [
        (["Well, if you really", " ask me, I would ", "say"], "Well, if you really ask me,"),
        (["That is ", "all."], "That is all."),
        (["It is 42."], "It is forty-two."),
        (["No stop here", sonant.FLUSH], "No stop here."),
    ],
)
def test_speech_starts_while_the_source_is_still_open(fragments, said):
    source, model = queue.SimpleQueue(), Scripted()
    for fragment in fragments:
        source.put(fragment)
    with scripted_engine(model) as engine, ThreadPoolExecutor(1) as pool:
        with engine.stream(iter(source.get, None)) as stream:
            assert len(pool.submit(next, stream).result(10))
            assert said.startswith(model.specs[0].text)
        source.put(None)


def test_every_fragment_is_said_once_and_in_order():
    text = "First, a clause. Then it costs 3.5 more!\n\nAnd an unfinished end"
    with scripted_engine() as engine:
        stream = engine.stream(iter(text), normalize=False)
        assert len(heard(stream))
    assert " ".join(piece.text for piece in stream.stats.pieces).split() == text.split()


def test_an_async_source_is_heard_before_it_ends_and_cancelled_with_the_stream():
    async def main(engine):
        cancelled = asyncio.Event()

        async def source():
            yield "A whole sentence."
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async with engine.astream(source()) as stream:
            assert len(await asyncio.wait_for(anext(stream), 10))
        await asyncio.wait_for(cancelled.wait(), 10)
        return [chunk async for chunk in engine.astream(["A plain ", "list works too."])]

    with scripted_engine() as engine:
        assert len(heard(asyncio.run(main(engine))))


def test_a_failing_source_is_spoken_as_far_as_it_got_and_then_raises():
    def source():
        yield "This much came through."
        raise ConnectionError("the model went away")

    with scripted_engine() as engine:
        stream = engine.stream(source())
        with pytest.raises(ConnectionError):
            list(stream)
        assert [piece.text for piece in stream.stats.pieces] == ["This much came through."]


def test_an_endless_source_is_read_only_as_fast_as_it_is_heard():
    counter = itertools.count()
    with scripted_engine() as engine, engine.stream("Again. " for _ in counter) as stream:
        for _ in range(30):
            next(stream)
        engine.generate("Meanwhile, time passes.\n\n" * 50)
    assert next(counter) < BACKLOG + 200


def test_raw_text_waits_for_a_flush():
    with scripted_engine() as engine:
        stream = engine.stream(["One. ", "Two", sonant.FLUSH, "Three"], raw=True)
        list(stream)
    assert [piece.text for piece in stream.stats.pieces] == ["One. Two", "Three"]


def test_fragments_must_be_text():
    with scripted_engine() as engine, pytest.raises(sonant.InputError, match="not bytes"):
        list(engine.stream([b"Hello."]))
