"""The CPU's own ways of multiplying, which the shared table is too small to show."""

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
from tests.support.op_cases import CASES, normal, product

CAPACITY = Capacity(1, 1 << 20)


def runner(backend, program, origin, precision):
    runtime = backend.load({"p": program}, origin, precision, CAPACITY)
    slots = [runtime.open(8)]
    return lambda steps, **inputs: runtime.run("p", Batch(slots, [0], [steps]), inputs).result()


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("format", ["int16", "int8", "int4"])
@pytest.mark.parametrize("activation", [None, "swiglu"])
def test_both_ways_of_reading_give_the_same_bits_and_one_is_kept(
    instruction_set, format, activation
):
    g, backend = Graph("frame"), CpuBackend(2, instruction_set)
    program = g.finish(y=product(g, 1010, 2050, activation=activation))
    run = runner(backend, program, Origin("reading", "1"), Precision(backbone=format))
    x = normal(1, 2050)
    results = {run(1, x=x)["y"].tobytes() for _ in range(8)}
    assert backend._machine.reading is None
    results |= {run(1, x=x)["y"].tobytes() for _ in range(300)}
    assert backend._machine.reading in ("in order", "side by side")
    assert len(results) == 1


def test_the_shared_table_reaches_every_tiled_convolution():
    products = [op for case in CASES for op in case.program().ops if isinstance(op, ops.Linear)]
    tiled = {op.taps.count for op in products if winograd.suits(op, "fp32")}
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
