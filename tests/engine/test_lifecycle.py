import asyncio
import gc
import itertools
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sonant
from sonant.engine.introspection import loaded_model, usage
from tests.support.checkpoints import write_tensors
from tests.support.scripted import (
    Scripted,
    Watched,
    heard,
    is_idle,
    scripted_engine,
    talk,
    usual_frames,
)

LONG = "One more line.\n\n" * 50
PAGE_BYTES = 1536


def own_device(name="another", **options):
    """A back end whose core no other engine shares."""
    backend = Watched(**options)
    backend.name = name
    return backend


def endless():
    return Scripted(lambda spec: talk(900))


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("how", ["close", "drop"])
def test_a_cancelled_stream_frees_its_slot_within_two_frames(how, lag, monkeypatch):
    monkeypatch.setattr("sonant.engine.core.scheduler._BURST_S", 1e-9)  # Frames that take longer.
    backend = Watched(lag)
    with scripted_engine(endless(), backend, max_requests=1) as engine:
        reached, resume = backend.hold_at("head", 5)
        stream = engine.stream("A", raw=True)
        assert reached.wait(10)
        if how == "close":
            stream.close()
            assert stream.stats.reason == "cancelled"
            assert list(stream) == []
        del stream
        resume.set()
        assert is_idle(engine)
        assert backend.count("head") <= 6
        assert engine.generate("Its ticket is back too.", max_frames=1).stats.frames == 1


def test_closing_from_another_thread_wakes_the_reader():
    more = threading.Event()
    with scripted_engine() as engine, ThreadPoolExecutor(1) as pool:
        stream = engine.stream(iter(more.wait, True))
        reading = pool.submit(list, stream)
        stream.close()
        assert reading.result(10) == []
        more.set()


def test_a_cancelled_task_cancels_its_request():
    async def main(engine):
        async def listen():
            async for _ in engine.astream(LONG):
                started.set()
                await asyncio.sleep(0)

        started = asyncio.Event()
        task = asyncio.create_task(listen())
        await started.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    with scripted_engine(max_requests=1) as engine:
        asyncio.run(main(engine))
        gc.collect()
        assert is_idle(engine)
        assert len(engine.generate("Hi.").audio)


def test_a_slow_reader_pauses_only_itself_and_holds_no_slot():
    model = Scripted()
    with scripted_engine(model) as engine:
        slow = engine.stream(LONG)
        first = next(slow)
        whole = engine.generate(LONG).audio
        assert any(is_idle(engine) for _ in range(1000))
        assert len(model.specs) <= 50 + 3
        assert np.array_equal(heard([first, *slow]), whole)


def test_past_capacity_a_request_is_refused_at_once():
    with scripted_engine(max_requests=2) as engine:
        first, _second = engine.stream(LONG), engine.stream(LONG)
        for call in (engine.stream, engine.astream, engine.generate):
            with pytest.raises(sonant.OverloadedError, match="max_requests"):
                call("Hi.")
        first.close()
        assert len(engine.generate_batch(["Hi."] * 100)) == 100


def test_short_kv_memory_refuses_a_listener_and_queues_bulk_work():
    backend = Watched()
    with scripted_engine(endless(), backend, kv_bytes=12 * PAGE_BYTES) as engine:
        reached, resume = backend.hold_at("head", 2)
        admitted = engine.stream("A", raw=True, max_frames=100)
        assert reached.wait(10)
        refused = engine.stream("B", raw=True, max_frames=100)
        resume.set()
        with pytest.raises(sonant.OverloadedError, match="kv_memory_mb"):
            next(refused)
        assert len(heard(admitted)) == 100 * 1920
        voices = ["voice1", "voice2", "voice3"] * 2
        requests = [sonant.Request("C", voice=v, raw=True, max_frames=100) for v in voices]
        assert [speech.stats.frames for speech in engine.generate_batch(requests)] == [100] * 6
        with pytest.raises(sonant.InputError, match="positions"):
            engine.generate("D" * 500, raw=True)


@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_non_finite_value_fails_only_its_own_request(poison, lag):
    def plan(spec):
        frames = talk(usual_frames(spec.text))
        frames[3:, 1] += poison if "bad" in spec.text else 0
        return frames

    with scripted_engine(Scripted(plan), Watched(lag)) as engine:
        expected = engine.generate("A good one.").audio
        texts = ["A good one.", "A bad one.", "A good one."]
        before, bad, after = engine.generate_batch(texts, return_exceptions=True)
        assert isinstance(bad, sonant.GenerationError)
        assert np.array_equal(before.audio, expected) and np.array_equal(after.audio, expected)
        with pytest.raises(sonant.GenerationError, match="NaN"):
            for chunk in engine.stream("A bad one."):
                assert np.isfinite(chunk).all()
        assert is_idle(engine)


def test_pages_that_held_infinities_harm_nobody_later(tiny, tmp_path):
    expected = tiny.generate("Still fine.", seed=1).audio
    huge = {"audio_prompt": np.full((1, 150, 256), 3e38, np.float32)}
    voice = write_tensors(tmp_path / "huge.safetensors", huge)
    requests = [sonant.Request("Still fine.", seed=1, voice=v) for v in (voice, None, voice)]
    for _ in range(2):
        bad, good, _ = tiny.generate_batch(requests, return_exceptions=True)
        assert isinstance(bad, sonant.GenerationError)
        assert np.array_equal(good.audio, expected)


@pytest.mark.parametrize("program", ["prefill", "step", "head", "codec"])
def test_a_failing_call_is_reported_and_the_engine_goes_on(program):
    def explode(name, _):
        if name == program:
            raise MemoryError("no room")

    backend = Watched()
    with scripted_engine(backend=backend) as engine:
        backend.before_call = explode
        with pytest.raises(sonant.GenerationError, match="no room"):
            engine.generate(LONG)
        backend.before_call = lambda *_: None
        assert engine.generate("Hello there.").stats.reason == "end"
        assert is_idle(engine)


def test_random_cancellations_return_every_slot_and_page():
    chance, model = random.Random(1), Scripted()
    with scripted_engine(model, Watched(lag=2), max_requests=8) as engine:
        streams = []
        for _ in range(300):
            if len(streams) == 8:
                streams.pop(chance.randrange(8)).close()
            text = "Some words.\n\n" * chance.randint(1, 5)
            streams.append(engine.stream(text, voice=chance.choice(model.presets)))
            for _ in range(chance.randrange(4)):
                next(chance.choice(streams), None)
        streams.clear()
        assert is_idle(engine)
        assert not usage(engine).requests


def test_closing_the_engine_ends_its_requests_with_an_error():
    engine = scripted_engine()
    stream = engine.stream(LONG)
    engine.close()
    engine.close()
    for call in (lambda: list(stream), lambda: engine.generate("Hi.")):
        with pytest.raises(sonant.GenerationError, match="closed"):
            call()


def test_a_stream_keeps_its_engine_alive_and_no_longer():
    engine = scripted_engine(backend=own_device())
    stream = engine.stream(LONG)
    thread = loaded_model(engine).core.thread
    del engine
    gc.collect()
    assert len(heard(stream)) > 50 * 1920
    del stream
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()


def test_an_idle_engine_uses_no_cpu(tiny):
    tiny.generate("Hi.")
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_fork_gets_an_error_and_exiting_mid_stream_is_clean():
    program = """
import os, sys, sonant
engine = sonant.load("tiny", device="cpu")
if not (child := os.fork()):
    try:
        engine.generate("Hi.")
    except sonant.GenerationError as error:
        print(error)
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
stream = engine.stream("A long one. " * 100)
next(stream)
"""
    result = subprocess.run(
        [sys.executable, "-Wignore", "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "fork" in result.stdout


def test_a_step_input_of_the_wrong_type_is_named():
    model = Scripted(lambda spec: talk(9).view(np.int32))
    wrong_type = pytest.raises(sonant.GenerationError, match="'frame' holds int32")
    with scripted_engine(model) as engine, wrong_type:
        engine.generate("Hi.")


def silent_source(first=()):
    yield from first
    threading.Event().wait()


@pytest.mark.parametrize("ending", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
def test_a_source_that_is_cancelled_or_exits_ends_its_stream(ending):
    def source():
        yield "This much came through."
        raise ending

    with scripted_engine() as engine:
        stream = engine.stream(source())
        with pytest.raises(sonant.GenerationError, match=ending.__name__):
            list(stream)
        assert [piece.text for piece in stream.stats.pieces] == ["This much came through."]


@pytest.mark.parametrize("ending", [asyncio.CancelledError, SystemExit, "its task is cancelled"])
def test_an_async_source_that_is_cancelled_or_exits_ends_its_stream(ending):
    async def source():
        yield "This much came through."
        raise ending

    async def main(engine):
        async with engine.astream(source()) as stream:
            if isinstance(ending, str):
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
            async with asyncio.timeout(20):
                return [chunk async for chunk in stream]

    with scripted_engine() as engine, pytest.raises(sonant.GenerationError, match="source"):
        asyncio.run(main(engine))


def test_a_source_that_cannot_be_iterated_gives_its_ticket_back():
    class Broken:
        def __iter__(self):
            raise OSError("no text today")

    with scripted_engine(max_requests=1) as engine:
        with pytest.raises(OSError, match="no text"):
            list(engine.stream(Broken()))
        assert len(engine.generate("Hi.").audio)


def test_closing_the_engine_ends_streams_that_wait_for_text():
    async def main(engine):
        async with engine, engine.astream(silent_source()) as stream:
            reading = asyncio.create_task(anext(stream))
            await engine.__aexit__()
            await asyncio.wait_for(reading, 20)

    engine = scripted_engine()
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(list, engine.stream(silent_source()))
        for wait in (lambda: asyncio.run(main(engine)), lambda: reading.result(20)):
            with pytest.raises(sonant.GenerationError, match="closed"):
                wait()


@pytest.mark.parametrize("fragment", ["", " "])
def test_closing_the_engine_ends_a_stream_whose_source_never_stops_or_says_anything(fragment):
    def source():
        for count in itertools.count():
            if count == 5000:
                engine.close()
            yield fragment

    engine, closed = scripted_engine(), pytest.raises(sonant.GenerationError, match="closed")
    with ThreadPoolExecutor(1) as pool, engine.stream(source()) as stream, closed:
        pool.submit(list, stream).result(20)


@pytest.mark.parametrize("error", [MemoryError, SystemExit])
def test_every_request_hears_when_the_cores_thread_dies(error):
    def die():
        raise error

    backend = own_device()
    with scripted_engine(endless(), backend) as engine, ThreadPoolExecutor(3) as pool:
        reached, resume = backend.hold_at("head", 2)
        waits = [pool.submit(list, engine.stream(silent_source()))]
        waits.append(pool.submit(engine.generate, "A", raw=True))
        assert reached.wait(10)
        loaded_model(engine).core.post(die)
        waits.append(pool.submit(usage, engine))
        resume.set()
        for wait in [*waits, pool.submit(engine.generate, "Hi.")]:
            with pytest.raises(sonant.GenerationError, match=error.__name__):
                wait.result(20)
        with scripted_engine(backend=own_device()) as another:
            assert len(another.generate("Hi.").audio)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_stream_opened_before_a_fork_fails_in_the_child_which_can_load_its_own():
    program = """
import os, sys, threading, sonant
engine = sonant.load("tiny", device="cpu")
stream = engine.stream(iter(threading.Event().wait, None))
if not (child := os.fork()):
    try:
        next(stream)
    except sonant.GenerationError as error:
        print(error, sonant.load("tiny", device="cpu").generate("Hi.").stats.reason)
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
"""
    result = subprocess.run(
        [sys.executable, "-Wignore", "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "fork" in result.stdout and result.stdout.endswith("end\n")
