"""Engines on one device."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import sonant
from sonant.engine.introspection import loaded_model
from tests.support.scripted import Scripted, Watched, heard, scripted_engine, talk

PAGE_BYTES = 1536


def pair(**capacity):
    backends = Watched(), Watched()
    for backend in backends:
        backend.name, usual = "shared", backend.capacity
        backend.capacity = lambda *sizes, usual=usual: replace(usual(*sizes), **capacity)
    return backends, [scripted_engine(Scripted(lambda spec: talk(300)), b) for b in backends]


def test_one_models_listener_goes_before_anothers_bulk_work(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    (busy, idle), (first, second) = pair()
    with first, second:
        assert loaded_model(first).core is loaded_model(second).core
        reached, resume = busy.hold_at("head", 3)
        results = first.generate_each([sonant.Request("A", raw=True)])
        with ThreadPoolExecutor(1) as pool:
            whole = pool.submit(next, results)
            assert reached.wait(10)
            stream, busy_calls = second.stream("B", raw=True, max_frames=4), []
            idle.before_call = lambda *_: busy_calls.append(len(busy.calls))
            resume.set()
            assert len(heard(stream)) == 4 * 1920
            assert whole.result(20).stats.frames == 300
    assert len(busy_calls) > 8 and len(set(busy_calls)) == 1


def test_they_share_one_kv_budget_and_outlive_each_other():
    (busy, _), (first, second) = pair(kv_bytes=20 * PAGE_BYTES)
    long = {"raw": True, "max_frames": 200}
    with first, second:
        reached, resume = busy.hold_at("head", 2)
        admitted = first.stream("A", **long)
        assert reached.wait(10)
        refused = second.stream("B", **long)
        resume.set()
        with pytest.raises(sonant.OverloadedError, match="KV memory"):
            next(refused)
        assert second.generate("Bulk work waits.", **long).stats.frames == 200
        assert len(heard(admitted)) == 200 * 1920
        unfinished = first.stream("A", **long)
        first.close()
        assert len(heard(second.stream("B", **long))) == 200 * 1920
        unfinished.close()
