"""What is MLX's own. The op table and the parity tests cover the rest."""

import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from pathlib import Path
from random import Random

import numpy as np
import pytest
from click.testing import CliRunner

import sonant
from sonant import backends
from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Graph
from sonant.backends.ops import SAMPLE_SETTINGS, Attention, KvCache, State
from sonant.backends.reference import ReferenceBackend
from sonant.cli import commands
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision
from tests.backends.test_ops import WEIGHT_LIMITS, expected, run_case
from tests.support.devices import backend_for, needs_mlx
from tests.support.measures import decibels, relative_error
from tests.support.mlx import fused_kernels, prepared_shapes
from tests.support.op_cases import CASES, Case, matrix, norm, normal
from tests.support.whisper import transcribe_together, word_error_rate

pytestmark = needs_mlx
ROOT = Path(__file__).parents[2]
CAPACITY = Capacity(4, 1 << 24)
SENTENCES = ["The small boat drifted down the river.", "Please bring two cups of tea to the table."]


def talker(backend, capacity=CAPACITY, kv="fp32"):
    """A pooled cache and a running total, for a prefill and a step; a head; and a codec."""
    cache, total, programs = KvCache(2, 16), State(1, 32), {}
    for stage in ("prefill", "frame"):
        g = Graph(stage)
        y = g.pool(g.attend(g.input("x", 96), cache, Attention(2)), "last")
        g.store(y := g.add(y, g.load(total)), total)
        programs[stage] = g.finish(y=y)
    g = Graph("frame")
    programs["head"] = g.finish(y=g.sample(g.load(total), g.input("settings", 6)))
    g = Graph("codec")
    programs["codec"] = g.finish(y=g.linear(g.input("x", 96), matrix(4, 96, taps=3)))
    return backend.load(programs, Origin("talker", "1"), Precision(kv=kv), capacity)


def run(runtime, name, slots, starts, steps):
    x = normal(sum(steps), 96, seed=sum(starts))
    return runtime.run(name, Batch(*map(np.array, (slots, starts, steps))), {"x": x})


def prefill(runtime, slot, steps):
    return run(runtime, "prefill", [slot], [0], [steps])


def step(runtime, slots, starts):
    return run(runtime, "frame", slots, starts, [1] * len(slots))


def pool_arrays(runtime):
    return [array for layer in runtime._pool.layers.values() for array in layer]


@pytest.fixture
def traces(monkeypatch):
    """The stage and the requests of each trace, as they happen."""
    from sonant.backends.mlx import runtime

    traced, lower = [], runtime.lower

    def noting(program, call, *rest):
        traced.append((program.stage, call.requests))
        return lower(program, call, *rest)

    monkeypatch.setattr(runtime, "lower", noting)
    return traced


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_tiny_speaks(precision):
    with sonant.load("tiny", device="mlx", precision=precision) as engine:
        spoken = engine.generate_batch([sonant.Request(text, seed=1) for text in SENTENCES])
        assert engine.device == "mlx"
    heard = transcribe_together([speech.audio for speech in spoken])
    assert word_error_rate(heard, " ".join(SENTENCES)) < 15


def test_fused_kernels_stream_the_same_sound_as_the_cpu():
    def speak(device):
        with sonant.load("tiny", device=device, precision="fp32") as engine:
            return np.concatenate(list(engine.stream("Hello there.", seed=1, raw=True)))

    with fused_kernels():
        assert decibels(speak("mlx"), speak("cpu")) > 60


@pytest.mark.parametrize("ending", ["engine.close()", "next(engine.stream('Hello there.'))"])
def test_the_process_exits_cleanly(ending):
    script = (
        "import tests.support.devices, sonant;"
        f"engine = sonant.load('tiny', device='mlx', precision='fp32'); {ending}"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_fused_kernels_sample_as_the_reference_does():
    [case] = [case for case in CASES if case.name == "sample-end"]
    with fused_kernels():
        actual = run_case(backend_for("mlx"), case, Precision())
    assert relative_error(np.concatenate(actual), expected(case)) < WEIGHT_LIMITS["fp32"]


def test_the_pool_grows_and_batches_change_without_touching_a_parent():
    def outputs(backend):
        runtime = talker(backend)
        parent, long = runtime.open(7), runtime.open(600)
        calls = [prefill(runtime, long, 510), prefill(runtime, parent, 7)]
        twins = [runtime.open(900, parent, 7) for _ in range(2)]
        calls += [step(runtime, [long, *twins], [510 + n, 7 + n, 7 + n]) for n in range(4)]
        runtime.close(long)
        late = runtime.open(30, parent, 7)
        calls.append(step(runtime, [late, *twins], [7, 11, 11]))
        calls += [step(runtime, twins[::-1], [12, 12]), step(runtime, [twins[1]], [13])]
        return np.concatenate([call.result()["y"] for call in calls])

    assert relative_error(outputs(backend_for("mlx")), outputs(ReferenceBackend())) < 3e-6


def test_a_nan_left_in_the_pool_reaches_no_later_request():
    runtime = talker(backend_for("mlx"))
    slot, poison = runtime.open(40), np.full((33, 96), np.nan, np.float32)
    runtime.run("prefill", Batch([slot], [0], [33]), {"x": poison}).result()
    runtime.close(slot)
    slots = [runtime.open(10) for _ in range(3)]
    calls = run(runtime, "prefill", slots, [0] * 3, [2, 5, 1]), step(runtime, slots, [2, 5, 1])
    assert all(np.isfinite(call.result()["y"]).all() for call in calls)


@pytest.mark.parametrize("kv", ["fp32", "int8"])
def test_calls_update_the_pool_in_place(kv):
    runtime = talker(backend_for("mlx"), kv=kv)
    slots, addresses = [runtime.open(200) for _ in range(2)], set()
    for start in range(4):
        # The prefill takes two launches, and nothing waits for any of the three.
        run(runtime, "prefill", slots, [41 * start, 2 * start], [40, 1])
        step(runtime, slots, [41 * start + 40, 2 * start + 1]).result()
        addresses.add(tuple(np.asarray(array).ctypes.data for array in pool_arrays(runtime)))
    assert len(addresses) == 1


@pytest.mark.parametrize(("kv", "position_bytes"), [("fp32", 256), ("bf16", 128), ("int8", 80)])
def test_keys_and_values_stay_within_the_budget(kv, position_bytes):
    runtime = talker(backend_for("mlx"), Capacity(64, 2560 * 80), kv)
    slots = list(iter(lambda: runtime.open(160), None))
    assert len(slots) == 2560 * 80 // position_bytes // 160
    step(runtime, slots, [0] * len(slots)).result()
    # Padding has one position of its own.
    assert sum(array.nbytes for array in pool_arrays(runtime)) == 2560 * 80 + position_bytes


def test_children_of_closed_parents_never_run_out_of_positions():
    runtime, random = talker(backend_for("mlx"), Capacity(12, 20 * 16 * 256)), Random(0)
    pool, lengths = runtime._pool, {}
    for _ in range(500):
        parent = random.choice([None, *lengths])
        inherited = lengths.get(parent, 0)
        length = inherited + random.randint(1, 40)
        if (slot := runtime.open(length, parent, inherited)) is None:
            runtime.close(closed := random.choice(list(lengths)))
            del lengths[closed]
        else:
            lengths[slot] = length
            assert len(own := pool._held[slot][inherited:]) >= length - inherited
            assert (pool._holders[own] == 1).all()


@pytest.mark.parametrize("name", ["prefill", "frame", "codec"])
def test_requests_share_a_call(name, traces):
    runtime = talker(backend_for("mlx"), backend_for("mlx").capacity(4, None))
    steps = {"prefill": [30, 4, 17], "frame": [1, 1, 1], "codec": [4, 4, 4]}[name]
    run(runtime, name, [runtime.open(30) for _ in steps], [0] * 3, steps).result()
    assert traces == [(name, 4)]


@pytest.mark.parametrize("on_gpu", [False, True])
def test_no_call_within_the_capacity_is_traced_after_preparing(traces, on_gpu):
    backend, random = backend_for("mlx"), Random(0)
    backend.on_gpu, capacity = on_gpu, backend.capacity(8, 1 << 24)
    runtime = talker(backend, capacity)
    with prepared_shapes():
        pauses = list(runtime.prepare(8))
    assert len(traces) == len(pauses) == 15 + 14 + 8 + 13  # prefill, step, head and codec
    traces.clear()
    for _ in range(40):
        slots = [runtime.open(4096) for _ in range(random.randint(1, 8))]
        starts = [int(2 ** random.uniform(0, 11.9)) for _ in slots]
        most = capacity.prefill_steps // len(slots), capacity.codec_steps // len(slots)
        run(runtime, "prefill", slots, starts, [random.randint(1, most[0]) for _ in slots])
        step(runtime, slots, starts)
        chunks = [capacity.chunk(random.randint(1, most[1])) for _ in slots]
        run(runtime, "codec", slots, starts, chunks)
        settings = np.float32([[1, 5, random.choice([1, 0.9]), 1, 0.5, -1]] * len(slots))
        runtime.run("head", Batch(slots, starts, [1] * len(slots)), {"settings": settings}).result()
        for slot in slots:
            runtime.close(slot)
    assert not traces


def test_an_engine_traces_nothing_after_loading(traces):
    texts = [*SENTENCES, " ".join(SENTENCES * 3)] * 2
    with prepared_shapes(), sonant.load("tiny", device="mlx", precision="fp32") as engine:
        traces.clear()
        streams = [engine.stream(text, max_frames=6) for text in texts]
        engine.generate_batch([sonant.Request(text, max_frames=9) for text in texts[:3]])
        assert all(list(stream) for stream in streams)
    assert not traces


def test_a_command_traces_only_the_shapes_that_it_uses(traces, tmp_path):
    arguments = ["say", "Hello there.", "-m", "tiny", "--device", "mlx", "--precision", "fp32"]
    with prepared_shapes():
        result = CliRunner().invoke(commands, [*arguments, "-o", str(tmp_path / "hello.wav")])
    assert result.exit_code == 0, result.output
    assert {requests for _, requests in traces} == {1}
    assert len(traces) <= 12


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.name.startswith("sample")], ids=lambda c: c.name
)
def test_the_plain_sampler_draws_as_the_reference_does(case):
    def plain(name, values, random):
        values = case.shape_input(name, values, random)
        if name == "settings":
            values[..., [SAMPLE_SETTINGS.index("top_p"), SAMPLE_SETTINGS.index("forced")]] = 1, -1
        return values

    plain_case = replace(case, shape_input=plain)
    actual = run_case(backend_for("mlx"), plain_case, Precision(), schedule_seed=1)
    assert relative_error(np.concatenate(actual), expected(plain_case)) < WEIGHT_LIMITS["fp32"]


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("kinds", [("rms", "rms"), ("layer", "rms"), (None, "rms")])
def test_scratch_attention_takes_any_norms_and_several_rows_at_once(kinds, interleaved):
    def build(g):
        norms = [kind and norm(kind, 16) for kind in kinds]
        attention = Attention(4, np.linspace(1, 0.1, 8, dtype=np.float32), interleaved, *norms)
        cache = KvCache(2, 16, window=7)
        parts = [
            g.attend(g.input(f"x{first}", 128, rows=rows), cache, attention, first)
            for first, rows in [(0, 1), (1, 3), (4, 1), (5, 2)]
        ]
        return reduce(g.concat_rows, parts)

    case = Case("scratch-rows", build, "frame")
    actual = run_case(backend_for("mlx"), case, Precision(), schedule_seed=1)
    assert relative_error(np.concatenate(actual), expected(case)) < WEIGHT_LIMITS["fp32"]


def test_the_heads_take_few_kernels():
    """A change that stops a fusion would show only on a GPU, but for this count."""
    command = [sys.executable, "benchmarks/mlx_operations.py", "qwen3-tts:0.6b", "maya2", "--json"]
    counts = json.loads(subprocess.check_output([*command, "--streams", "1"], cwd=ROOT))
    qwen3, maya2 = (found["kernels"] for row, found in counts.items() if row.endswith("head"))
    assert 0 < qwen3 < 1150
    assert 0 < maya2 < 1800


def test_one_thread_may_load_and_another_run():
    with ThreadPoolExecutor(1) as loader:
        runtime = loader.submit(talker, backend_for("mlx"), kv="int8").result()
    assert np.isfinite(prefill(runtime, runtime.open(9), 9).result()["y"]).all()


def test_a_call_is_ready_once_another_is_queued_or_the_caller_is_idle():
    runtime = talker(backend_for("mlx"))
    slot = runtime.open(30)
    first = step(runtime, [slot], [0])
    assert not first.ready()
    second = step(runtime, [slot], [1])
    assert [first.ready(), second.ready(), second.ready()] == [True, False, True]


@pytest.mark.parametrize("format", ["fp32", "bf16", "int8", "int4"])
def test_a_second_load_reads_no_weights(format):
    def matmul(weight):
        g = Graph("frame")
        program = g.finish(y=g.linear(g.input("x", 45), weight))
        settings = Origin("packed", "1"), Precision(backbone=format), CAPACITY
        runtime = backend_for("mlx").load({"p": program}, *settings)
        return runtime.run("p", Batch([runtime.open(1)], [0], [1]), {"x": normal(1, 45)}).result()

    weight = matrix(300, 45)
    assert np.array_equal(matmul(weight)["y"], matmul(replace(weight, read=None))["y"])


def test_auto_takes_mlx_on_apple_silicon_only_with_a_gpu(monkeypatch, caplog):
    import mlx.core as mx

    def chosen(default, gpus):
        monkeypatch.setattr(mx, "default_device", lambda: mx.Device(default))
        monkeypatch.setattr(mx, "device_count", lambda kind: gpus)
        return backends.open_backend("auto", 1).name

    monkeypatch.setattr(backends, "_has_nvidia_gpu", lambda: False)
    monkeypatch.setattr(backends, "_is_apple_silicon", lambda: True)
    with caplog.at_level(logging.WARNING, "sonant"):
        assert [chosen(mx.gpu, 1), chosen(mx.gpu, 0), chosen(mx.cpu, 0)] == ["mlx", "cpu", "cpu"]
    assert caplog.text.count("MLX finds no GPU") == 2


@pytest.mark.parametrize(("earlier", "kept"), [(1 << 40, 512 << 20), (1 << 20, 1 << 20)])
def test_the_limit_on_spare_buffers_is_only_ever_lowered(earlier, kept):
    import mlx.core as mx

    usual = mx.set_cache_limit(earlier)
    backend_for("mlx")
    assert mx.set_cache_limit(usual) == kept


def test_elsewhere_auto_does_not_import_mlx():
    script = (
        "import sys; from sonant import backends; backends._is_apple_silicon = lambda: False;"
        "backends.open_backend('auto', 1); print('mlx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
