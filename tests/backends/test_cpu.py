"""The CPU's own ways of multiplying, which the shared table is too small to show."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sonant.backends import ops
from sonant.backends.base import Batch, Capacity
from sonant.backends.cpu import CpuBackend, winograd
from sonant.backends.graph import Graph
from sonant.backends.reference import ReferenceBackend
from sonant.models import registry
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision
from tests.support.devices import INSTRUCTION_SETS
from tests.support.measures import relative_error
from tests.support.op_cases import CASES, matmul, normal

CAPACITY = Capacity(1, 1 << 20)


def runner(backend, program, origin, precision):
    runtime = backend.load({"p": program}, origin, precision, CAPACITY)
    slots = [runtime.open(8)]
    return lambda steps, **inputs: runtime.run("p", Batch(slots, [0], [steps]), inputs).result()


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("format", ["int8", "int4"])
@pytest.mark.parametrize("activation", [None, "swiglu"])
def test_both_ways_of_reading_give_the_same_bits_and_one_is_kept(
    instruction_set, format, activation
):
    g, backend = Graph("frame"), CpuBackend(2, instruction_set)
    program = g.finish(y=matmul(g, 1010, 2050, activation=activation))
    run = runner(backend, program, Origin("reading", "1"), Precision(backbone=format))
    x = normal(1, 2050)
    results = {run(1, x=x)["y"].tobytes() for _ in range(8)}
    assert backend._device.reading is None
    results |= {run(1, x=x)["y"].tobytes() for _ in range(300)}
    assert backend._device.reading in ("in order", "side by side")
    assert len(results) == 1


def test_the_shared_table_reaches_every_tiled_convolution():
    matmuls = [op for case in CASES for op in case.program().ops if isinstance(op, ops.Linear)]
    tiled = {op.taps.count for op in matmuls if winograd.suits(op, "int16")}
    assert tiled == set(winograd._POINTS)


@pytest.mark.accept
def test_a_snake_codec_at_its_published_size_is_within_60_db_of_the_reference():
    model = registry.load_random("qwen3-tts", {})
    codes = np.random.default_rng(0).integers(0, 2048, (8, 16), np.int32)
    actual, expected = (
        runner(backend, model.programs["codec"], model.origin, Precision())(8, frame=codes)["audio"]
        for backend in (CpuBackend(2), ReferenceBackend())
    )
    assert relative_error(actual, expected) < 10 ** (-60 / 20)


def test_back_ends_with_any_thread_counts_share_one_pool():
    case = next(case for case in CASES if case.name == "linear-wide")
    program, inputs = case.program(), {"x": normal(1, 1056), "add": normal(1, 275)}
    runs = [
        runner(CpuBackend(threads), program, Origin(case.name, "1"), Precision())
        for threads in (3, 1, 2, 3)
    ]
    expected = runs[0](1, **inputs)["y"].tobytes()
    before = _thread_count()
    runs += [runner(CpuBackend(3), program, Origin(case.name, "1"), Precision())]
    assert runs[-1](1, **inputs)["y"].tobytes() == expected
    assert _thread_count() <= before
    with ThreadPoolExecutor(len(runs)) as callers:
        results = callers.map(
            lambda run: {run(1, **inputs)["y"].tobytes() for _ in range(200)}, runs
        )
    assert list(results) == [{expected}] * len(runs)


def _thread_count():
    tasks = Path("/proc/self/task")
    return len(list(tasks.iterdir())) if tasks.exists() else 0


@pytest.mark.parametrize("span", [(-1, 1), (0, -1), (1, 1), (0, 28)])
def test_a_span_of_scores_outside_the_cache_is_refused(span):
    case = next(case for case in CASES if case.name == "scores-frame")
    run = runner(CpuBackend(1), case.program(), Origin(case.name, "1"), Precision())
    with pytest.raises(ValueError, match="out of range"):
        run(1, x=normal(1, 768), span=np.array([span]))
