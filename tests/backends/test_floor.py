from dataclasses import replace

import pytest

from sonant.backends.base import Rates
from sonant.backends.cpu import CpuBackend
from sonant.backends.graph import Graph
from sonant.backends.reference import ReferenceBackend
from sonant.diagnostics.floor import floor_seconds, raised_to_run
from sonant.weights.precision import Precision
from tests.support.op_cases import matrix

BYTES = 4 * 64 * 64


def chain(stage, names, rows=1, taps=1):
    g = Graph(stage)
    x = g.input("x", 64, rows=rows)
    for name in names:
        x = g.linear(
            x,
            replace(matrix(64, 64, taps), name=name, part="codec" if stage == "codec" else "head"),
        )
    return g.finish(y=x)


PROGRAMS = {
    "step": chain("frame", "abcdef"),
    "head": chain("frame", "xyxyxy"),
    "codec": chain("codec", "c", rows=32, taps=7),
}


def test_weights_that_a_head_rereads_come_at_the_rate_of_a_cache():
    rates = Rates(BYTES, 1, {2 * BYTES: 10 * BYTES})
    floor = floor_seconds(PROGRAMS, Precision(), 0, ReferenceBackend(), rates)
    assert floor["backbone"] == pytest.approx(6)
    assert floor["head"] == pytest.approx(2 + 4 / 10)


def test_a_run_that_reads_faster_than_the_probe_sets_the_rate():
    rates = Rates(BYTES, 1, {2 * BYTES: 10 * BYTES})
    floor = floor_seconds(PROGRAMS, Precision(), 0, ReferenceBackend(), rates)
    assert raised_to_run(rates, floor, {"backbone": 7, "head": 3}) == rates
    raised = raised_to_run(rates, floor, {"backbone": 4, "head": 3})
    assert raised == Rates(1.5 * BYTES, 1, {2 * BYTES: 15 * BYTES})


def test_a_codec_counts_the_work_that_its_back_end_does_at_its_format_s_rate():
    direct = 32 * 7 * 64 * 64
    rates = Rates(1, direct, format_multiply_adds_per_s={"int16": 2 * direct})

    def seconds(backend, format):
        return floor_seconds(PROGRAMS, Precision(codec=format), 0, backend, rates)["codec"]

    assert seconds(ReferenceBackend(), "fp32") == pytest.approx(1)
    assert seconds(CpuBackend(1), "fp32") == pytest.approx(10 / 28)
    assert seconds(CpuBackend(1), "int16") == pytest.approx(5 / 28)
