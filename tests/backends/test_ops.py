from functools import cache

import numpy as np
import pytest

from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache
from sonant.backends.reference import ReferenceBackend
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision
from tests.support.devices import INSTRUCTION_SETS, TARGETS, backend_for
from tests.support.measures import relative_error
from tests.support.op_cases import CASES, normal

CAPACITY = Capacity(8, 1 << 24, positions=256, batch=8, prefill_steps=128, codec_steps=64)
LENGTHS = (37, 5, 18, 1, 21)
WEIGHT_LIMITS = {"fp32": 3e-6, "bf16": 4e-3, "int16": 5e-4, "int8": 0.015, "int4": 0.11}
KV_LIMITS = {"bf16": 6e-3, "int8": 0.02}


def variants():
    for case in CASES:
        yield pytest.param(case, Precision(), WEIGHT_LIMITS["fp32"], id=case.name)
        for format, limit in WEIGHT_LIMITS.items() if case.weighted else ():
            if format != "fp32":
                yield pytest.param(
                    case, Precision(backbone=format), limit, id=f"{case.name}-{format}"
                )
        for format, limit in KV_LIMITS.items() if case.cached else ():
            yield pytest.param(case, Precision(kv=format), limit, id=f"{case.name}-kv-{format}")


def run_case(backend, case, precision, schedule_seed=None, poisoned=None):
    """Each request's output: alone and whole without a seed, else in random batches and chunks."""
    program = case.program()
    runtime = backend.load({"p": program}, Origin(case.name, "1"), precision, CAPACITY)
    inputs = [case.inputs(program, length, i) for i, length in enumerate(LENGTHS)]
    if poisoned is not None:
        inputs[poisoned]["x"][:, :, 0] = np.nan
    slots = [runtime.open(3 * length) for length in LENGTHS]
    done, outputs = [0] * len(LENGTHS), [[] for _ in LENGTHS]
    random = np.random.default_rng(schedule_seed)
    while waiting := [i for i, length in enumerate(LENGTHS) if done[i] < length]:
        chosen, most = (
            waiting[:1],
            {"frame": 1, "codec": CAPACITY.chunk_steps, "prefill": 64}[case.stage],
        )
        steps = [min(most, LENGTHS[i] - done[i]) for i in chosen]
        if schedule_seed is not None:
            chosen = random.permutation(waiting)[: random.integers(1, 6)].tolist()
            steps = [min(most, LENGTHS[i] - done[i]) for i in chosen]
            steps = steps if case.whole else [int(random.integers(1, n + 1)) for n in steps]
        starts = [done[i] for i in chosen]
        given = {
            name: np.concatenate(
                [
                    inputs[i][name][start : start + n]
                    if len(inputs[i][name]) > 1
                    else inputs[i][name]
                    for i, start, n in zip(chosen, starts, steps, strict=True)
                ]
            ).reshape(-1, value.channels)
            for name, value in program.inputs.items()
        }
        y = runtime.run("p", Batch([slots[i] for i in chosen], starts, steps), given).result()["y"]
        ends = np.cumsum([program.outputs["y"].count(n) for n in steps])
        for i, n, part in zip(chosen, steps, np.split(y, ends[:-1]), strict=True):
            outputs[i].append(part)
            done[i] += n
    return [np.concatenate(parts) for parts in outputs]


@cache
def expected(case):
    return np.concatenate(run_case(ReferenceBackend(), case, Precision()))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_reference_streams_as_it_runs_whole(case):
    chunked = run_case(ReferenceBackend(), case, Precision(), schedule_seed=1)
    assert relative_error(np.concatenate(chunked), expected(case)) < WEIGHT_LIMITS["fp32"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("case", "precision", "limit"), list(variants()))
def test_ops_match_the_reference(target, case, precision, limit):
    actual = run_case(backend_for(target), case, precision, schedule_seed=2)
    assert relative_error(np.concatenate(actual), expected(case)) < limit


@pytest.mark.parametrize("target", INSTRUCTION_SETS)
@pytest.mark.parametrize(("case", "precision", "limit"), list(variants()))
def test_bits_do_not_depend_on_batch_chunks_or_threads(target, case, precision, limit):
    alone = run_case(backend_for(target, threads=1), case, precision)
    together = run_case(backend_for(target, threads=3), case, precision, schedule_seed=3)
    assert np.concatenate(alone).tobytes() == np.concatenate(together).tobytes()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("case", "precision", "limit"),
    [v for v in variants() if v.values[0].name in ("linear-odd", "conv-tall", "attend-grouped")],
)
def test_nan_shows_in_its_own_request_only(target, case, precision, limit):
    outputs = run_case(backend_for(target), case, precision, schedule_seed=4, poisoned=2)
    assert [bool(np.isfinite(y).all()) for y in outputs] == [True, True, False, True, True]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("inherited", [5, 16, 37])
def test_slots_share_a_restored_prefix_without_touching_it(target, inherited):
    kv_cache = KvCache(2, 32)
    restore, speak = Graph("prefill"), Graph("prefill")
    restore.write_kv(restore.input("kv", 128), kv_cache)
    y = speak.attend(speak.input("x", 192), kv_cache, Attention(2, np.full(16, 0.3, np.float32)))
    programs = {"restore": restore.finish(), "speak": speak.finish(y=y)}

    def outputs(backend):
        runtime = backend.load(programs, Origin("prefix", "1"), Precision(), CAPACITY)
        parent = runtime.open(inherited)
        runtime.run(
            "restore", Batch([parent], [0], [inherited]), {"kv": normal(inherited, 128)}
        ).result()
        children = [runtime.open(inherited + 20, parent, inherited) for _ in range(2)]
        runtime.close(parent)
        intruder = runtime.open(40)
        runtime.run(
            "restore", Batch([intruder], [0], [40]), {"kv": normal(40, 128, seed=1)}
        ).result()
        batches = [Batch(children, [start] * 2, [10, 10]) for start in (inherited, inherited + 10)]
        return [
            runtime.run("speak", b, {"x": normal(20, 192, seed=b.starts[0])}).result()["y"]
            for b in batches
        ]

    assert relative_error(outputs(backend_for(target)), outputs(ReferenceBackend())) < 3e-6
