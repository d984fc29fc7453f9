import asyncio
import random
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace

import numpy as np
import pytest

import sonant
from sonant.engine.api import Engine
from sonant.engine.core import loop, runner, scheduler
from sonant.engine.core.messages import Submission
from sonant.engine.core.table import SlotTable
from sonant.models import registry
from sonant.models.base import Sequence
from sonant.weights.precision import parse_precision
from tests.models.pocket.cases import CASES, CLIP, RECORDED
from tests.support.scripted import Scripted, Watched, heard, is_idle, scripted_engine, talk

PRECISIONS = ["fp32", "bf16", "int8", "int4", "int8,kv=int8,codec=int8"]
WORDS = [
    "we",
    "walked",
    "along",
    "the",
    "river,",
    "late.",
    "Was",
    "it?",
    "house.\n\n",
    "[pause:0.1]",
]


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    folder = CASES["lsd"].write(tmp_path_factory.mktemp("narrow"))
    return registry.load_model(folder, {"eos_threshold": 0.8})


def mixed_requests(chance, count):
    return [
        sonant.Request(
            " ".join(chance.choices(WORDS, k=chance.randint(1, 9))),
            voice=chance.choice([CLIP, RECORDED / "voice.safetensors"]),
            seed=chance.randrange(1000),
            temperature=chance.choice([0, 0.3, 1]),
            max_frames=chance.randint(1, 30),
            raw=chance.random() < 0.3,
            speed=chance.choice([None, None, 1.3]),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_audio_is_the_same_alone_and_in_any_batch(narrow, precision):
    chance = random.Random(precision)
    formats = parse_precision(precision, auto="int8", fast_codec="int16")
    requests = mixed_requests(chance, 10)
    with Engine(narrow, Watched(threads=1), formats, 64, None) as engine:
        alone = [engine.generate_batch([request])[0] for request in requests]
    for lag in (0, 3):
        backend = Watched(lag, threads=2)
        with Engine(narrow, backend, formats, 64, None) as engine:
            for together, expected in zip(engine.generate_batch(requests), alone, strict=True):
                assert np.array_equal(together.audio, expected.audio)
            streams = []
            for index in chance.sample(range(10), 10):
                options = asdict(requests[index]) | {"chunk_frames": chance.choice([None, 1, 3])}
                doomed = engine.stream(**asdict(chance.choice(requests)))
                streams.append((index, engine.stream(**options)))
                if chance.random() < 0.5:
                    next(doomed, None)
                doomed.close()
            for index, stream in streams:
                assert np.array_equal(heard(stream), alone[index].audio)
                assert stream.stats.pieces == alone[index].stats.pieces
            assert is_idle(engine)
        assert max(len(batch.slots) for name, batch in backend.calls if "step" in name) > 3


def test_many_threads_and_tasks_share_one_engine(tiny):
    texts = [f"Number {word}." for word in ("one", "two", "three", "four")]
    expected = [tiny.generate(text, seed=3).audio for text in texts]

    async def listen(text):
        return heard([chunk async for chunk in tiny.astream(text, seed=3)])

    async def everyone():
        return await asyncio.gather(*map(listen, texts))

    with ThreadPoolExecutor(9) as pool:
        whole = pool.map(lambda text: tiny.generate(text, seed=3).audio, texts)
        streamed = pool.map(lambda text: heard(tiny.stream(text, seed=3)), texts)
        awaited = pool.submit(asyncio.run, everyone())
        for results in (whole, streamed, awaited.result()):
            assert all(map(np.array_equal, results, expected))


def test_only_a_new_voice_is_prepared_off_the_loop():
    model, threads = Scripted(), []
    model.check = lambda params, voice: threads.append(threading.current_thread())

    async def speak(engine):
        for voice in (None, None, "voice1", "voice1"):
            assert [chunk async for chunk in engine.astream("Hi.", voice=voice)]

    with scripted_engine(model) as engine:
        asyncio.run(speak(engine))
    assert [thread is threading.current_thread() for thread in threads] == [False, True] * 2


def test_chunks_of_any_length_give_the_same_audio(narrow):
    uneven, formats = Watched(lag=2), parse_precision("int8", auto="int8", fast_codec="fp32")
    usual = uneven.capacity
    uneven.capacity = lambda *sizes: replace(usual(*sizes), any_chunk=True)
    requests, results = mixed_requests(random.Random(0), 6), []
    for backend in (Watched(), uneven):
        with Engine(narrow, backend, formats, 64, None) as engine:
            results.append([speech.audio for speech in engine.generate_batch(requests)])
    assert all(map(np.array_equal, *results))
    sizes = {steps for name, batch in uneven.calls if name == "codec" for steps in batch.steps}
    assert sizes - {1, 2, 4, 8}


def test_a_long_text_runs_in_parallel_unless_it_is_being_heard():
    text, backend = "One more line.\n\n" * 12, Watched()
    with scripted_engine(backend=backend) as engine:
        whole = engine.generate(text).audio
        assert max(len(batch.slots) for name, batch in backend.calls if name == "step") > 1
        backend.calls.clear()
        assert np.array_equal(heard(engine.stream(text)), whole)
        assert {len(batch.slots) for _, batch in backend.calls} == {1}


def test_prefill_and_codec_calls_are_batched_too():
    backend = Watched()
    with scripted_engine(backend=backend) as engine:
        reached, resume = backend.hold_at("prefill", 1)
        streams = [engine.stream("Hello there.") for _ in range(4)]
        assert reached.wait(10)
        resume.set()
        assert all(len(heard(stream)) for stream in streams)
    for program in ("prefill", "head", "codec"):
        assert max(len(batch.slots) for name, batch in backend.calls if name == program) == 4


def test_new_sequences_gather_only_while_others_are_generating(monkeypatch):
    monkeypatch.setattr(scheduler, "_GATHERING_S", 3600)
    backend = Watched()
    with scripted_engine(Scripted(lambda spec: talk(30)), backend) as engine:
        reached, resume = backend.hold_at("head", 5)
        streams = [engine.stream("A", raw=True)]
        assert reached.wait(10)
        streams += [engine.stream("B", raw=True) for _ in range(3)]
        resume.set()
        assert [len(heard(stream)) // 1920 for stream in streams] == [30] * 4
    sizes = [len(batch.slots) for name, batch in backend.calls if name == "head"]
    assert set(sizes[:30]) == {1} and sizes[-1] == 3


@pytest.mark.parametrize(("turn_s", "turns"), [(0, 6), (3600, 1)])
def test_short_device_tasks_share_a_turn(monkeypatch, turn_s, turns):
    monkeypatch.setattr(loop, "_TASK_TURN_S", turn_s)
    core, began = loop.Core.acquire("tasks"), []
    take_turn = core._continue_tasks
    core._continue_tasks = lambda: began.append(take_turn())
    results = [Future() for _ in range(3)]
    core.post(core._tasks.extend, [((each for each in [None]), result) for result in results])
    assert [result.result(10) for result in results] == [None] * 3
    core.release()
    core.thread.join()
    assert len(began) == turns


def test_a_voice_is_prefilled_once_and_old_ones_make_room():
    model, backend = Scripted(), Watched()
    with scripted_engine(model, backend) as engine:
        engine.generate_batch(["Hi."] * 5)
        rows = sum(sum(batch.steps) for name, batch in backend.calls if name == "prefill")
        assert rows == model.prefix_rows + 5 * len("Hi.")
        speeches = engine.generate_batch(sonant.Request("Hi.", voice=v) for v in model.presets * 3)
        assert {speech.stats.reason for speech in speeches} == {"end"}
        assert is_idle(engine)


def test_a_long_prefill_is_sliced_and_lets_a_running_stream_through(monkeypatch):
    """On a clock where a prefill slice takes 50 ms, and nothing else takes any time."""
    clock, model, backend = [0.0], Scripted(lambda spec: talk(400)), Watched()
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(scheduler, "_GATHERING_S", 0)
    with scripted_engine(model, backend) as engine:
        reached, resume = backend.hold_at("codec", 2)
        running = engine.stream("A", raw=True)
        assert reached.wait(10)
        arriving = engine.stream("B" * 2000, raw=True, max_frames=1)
        heard_at = []

        def tick(name, batch):
            clock[0] += 0.05 * (name == "prefill")
            if name == "codec":
                heard_at.append((clock[0], batch.starts[0]))

        backend.before_call = tick
        resume.set()
        assert len(heard(arriving)) and len(heard(running))
    assert max(sum(batch.steps) for name, batch in backend.calls if name == "prefill") <= 64
    assert clock[0] > 1.5
    assert all(now <= 0.16 + 0.08 * frames for now, frames in heard_at if frames)


def test_a_slow_codec_starts_on_a_chunk_in_time_for_its_listener(monkeypatch):
    """On a clock where a frame takes 36 ms, and decoding it another 20."""
    clock, backend, done_at = [0.0], Watched(), []
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def tick(name, batch):
        clock[0] += {"head": 0.036, "codec": 0.02 * batch.steps[0]}.get(name, 0)
        if name == "codec":
            done_at.append((clock[0], batch.starts[0]))

    backend.before_call = tick
    with scripted_engine(Scripted(lambda spec: talk(80)), backend) as engine:
        assert len(heard(engine.stream("A", raw=True))) == 80 * 1920
    assert all(now <= done_at[0][0] + 0.16 + 0.08 * frames for now, frames in done_at)


def test_chunks_start_small_and_grow_or_take_the_size_asked_for():
    with scripted_engine(Scripted(lambda spec: talk(40))) as engine:
        sizes = [len(chunk) // 1920 for chunk in engine.stream("A", raw=True)]
        assert (sizes[0], max(sizes), sum(sizes)) == (1, 8, 40)
        sizes = [len(chunk) / 1920 for chunk in engine.stream("A", raw=True, chunk_frames=12)]
        assert sizes == [12, 12, 12, 4]


def test_more_new_voices_than_prefixes_may_arrive_at_once():
    model, backend = Scripted(), Watched()
    with scripted_engine(model, backend) as engine:
        reached, resume = backend.hold_at("prefill", 1)
        streams = [engine.stream("Hi.", voice=voice) for voice in model.presets]
        assert reached.wait(10)
        resume.set()
        assert all(len(heard(stream)) for stream in streams)


@pytest.mark.parametrize("seconds", [0, 60])
def test_steps_go_in_bursts_only_where_those_are_short(monkeypatch, seconds):
    bursts, step = [], runner.Runner.step
    monkeypatch.setattr(scheduler, "_BURST_S", seconds or 1e-9)
    monkeypatch.setattr(runner.Runner, "step", lambda *a: bursts.append(step(*a)) or bursts[-1])
    texts = ["A short one.", "This one goes on for a good deal longer than that.", "And a third."]
    with scripted_engine(Scripted(), Watched()) as engine:
        expected = [engine.generate(text, seed=1) for text in texts]
    assert max(bursts) == 1
    with scripted_engine(Scripted(), Watched(lag=2)) as engine:
        streams = [engine.stream(text, seed=1) for text in texts]
        for stream, alone in zip(streams, expected, strict=True):
            assert np.array_equal(heard(stream), alone.audio)
            assert stream.stats.pieces == alone.stats.pieces
        assert is_idle(engine)
    assert (max(bursts) > 1) == bool(seconds)


@pytest.mark.parametrize("rows", [1, 31, 32, 33, 64, 70])
def test_the_last_row_of_a_step_input_serves_every_later_step(rows):
    head = Scripted().programs["head"]
    table, slots = SlotTable(2, [head], head, 64), np.array([1])
    for count in (100, rows):  # The slot has been used before.
        source = np.arange(count, dtype=np.float32)[:, None].repeat(talk(1).shape[1], 1)
        table.start(1, 0, Submission(0, Sequence(None, [], {"frame": source}, 100)), 0.08)
        given = []
        for steps in np.arange(100)[:, None]:
            table.refill(slots, steps)
            given.append(table.step_input("frame", slots, steps)[0, 0])
        assert given == [min(step, count - 1) for step in range(100)]


def test_chunks_grow_from_the_second_on_where_results_are_late(monkeypatch):
    monkeypatch.setattr(scheduler, "_SAFETY_S", -60)  # A stall of the host hurries no chunk.
    with scripted_engine(Scripted(lambda spec: talk(40)), backend := Watched(lag=2)) as engine:
        list(engine.stream("A", raw=True))
    sizes = [int(batch.steps[0]) for name, batch in backend.calls if name == "codec"]
    assert sizes[1] > 1 and sum(sizes) == 40
