"""Live recordings share the encoder's calls, and each gets what it would get alone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import sonant
from sonant.engine.introspection import client_of, loaded_model
from sonant.layers.subsampling import FRAMES_A_STEP, subsampler_inputs
from sonant.models import registry
from tests.server.servers import wait_until
from tests.support.devices import DEVICES
from tests.support.measures import decibels
from tests.support.scripted import Watched, scripted_engine

STEPS = [(1, 6), (6, 2), (3, 3), (21, 1), (2, 5)]  # of each recording's two clips


def clip(seed, steps):
    mel = np.random.default_rng(seed).random((steps * FRAMES_A_STEP, 128), np.float32)
    return "encoder", *subsampler_inputs(mel)


def follow(engine, seed):
    with client_of(engine).encoder_stream() as encode:
        return np.concatenate([encode(*clip(seed, steps))["rows"] for steps in STEPS[seed]])


@contextmanager
def core_held(engine, waiting):
    """Lets the core go on once this many callers are waiting for it."""
    core, held, go = loaded_model(engine).core, threading.Event(), threading.Event()
    loaded_model(engine).encoders.load()
    core.post(lambda: (held.set(), go.wait()))
    try:
        assert held.wait(20)
        yield
        wait_until(lambda: len(core._results) >= waiting)
    finally:
        go.set()


def together(engine):
    with ThreadPoolExecutor(len(STEPS)) as pool, core_held(engine, len(STEPS)):
        return [pool.submit(follow, engine, seed) for seed in range(len(STEPS))]


@pytest.mark.parametrize("device", DEVICES)
def test_a_recording_is_heard_the_same_beside_others(engines, device):
    engine = engines(3, device)
    for seed, heard in enumerate(together(engine)):
        alone = follow(engine, seed)
        assert heard.result().shape == alone.shape == (sum(STEPS[seed]), alone.shape[1])
        assert decibels(heard.result(), alone) > 100


@pytest.mark.parametrize("any_chunk", [False, True])
def test_recordings_share_calls_within_the_capacity(folder, engines, any_chunk):
    class Roomy(Watched):
        def capacity(self, slots, kv_bytes):
            return replace(super().capacity(slots, kv_bytes), codec_steps=16, any_chunk=any_chunk)

    with scripted_engine(registry.load_model(folder(3), {}), backend := Roomy()) as engine:
        heard = together(engine)
    batches = [batch for name, batch in backend.calls if name == "encoder"]
    assert max(len(batch.slots) for batch in batches) >= 3
    assert all(sum(batch.steps) <= 16 and max(batch.steps) <= 8 for batch in batches)
    for seed, rows in enumerate(heard):
        assert np.array_equal(rows.result(), follow(engines(3), seed))


def test_a_recording_closed_while_it_waits_spoils_no_other(engines):
    engine = engines(3)
    connection, name = client_of(engine).connection, 10**6
    with ThreadPoolExecutor() as pool, core_held(engine, 2):
        closed = pool.submit(connection.encode, name, *clip(9, 4))
        wait_until(lambda: loaded_model(engine).core._results)
        connection.end_encoding(name)
        heir = pool.submit(follow, engine, 0)  # It gets the slot that the first one had.
    with pytest.raises(sonant.GenerationError, match="closed"):
        closed.result()
    assert np.array_equal(heir.result(), follow(engine, 0))
