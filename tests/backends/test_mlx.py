"""What is MLX's own. The op table and the parity tests cover the rest."""

import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant import backends
from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, State
from sonant.backends.reference import ReferenceBackend
from sonant.errors import InputError
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision
from tests.backends.test_ops import WEIGHT_LIMITS, expected, run_case
from tests.support.devices import backend_for, needs_mlx
from tests.support.measures import decibels, relative_error
from tests.support.mlx import fused_kernels
from tests.support.op_cases import CASES, matrix, normal
from tests.support.whisper import transcribe_together, word_error_rate

pytestmark = needs_mlx
CAPACITY = Capacity(4, 1 << 24)
SENTENCES = ["The small boat drifted down the river.", "Please bring two cups of tea to the table."]


def talker(backend):
    """A growing cache and a running total, for a prefill and a step."""
    cache, total, programs = KvCache(2, 16), State(1, 32), {}
    for stage in ("prefill", "frame"):
        g = Graph(stage)
        y = g.pool(g.attend(g.input("x", 96), cache, Attention(2)), "last")
        g.store(y := g.add(y, g.load(total)), total)
        programs[stage] = g.finish(y=y)
    return backend.load(programs, Origin("talker", "1"), Precision(), CAPACITY)


def prefill(runtime, slot, steps):
    return runtime.run("prefill", Batch([slot], [0], [steps]), {"x": normal(steps, 96)})


def step(runtime, slots, starts):
    x = normal(len(slots), 96, seed=sum(starts))
    return runtime.run("frame", Batch(slots, starts, [1] * len(slots)), {"x": x})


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
    root = Path(__file__).parents[2]
    ended = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_fused_kernels_sample_as_the_reference_does():
    [case] = [case for case in CASES if case.name == "sample-end"]
    with fused_kernels():
        actual = run_case(backend_for("mlx"), case, Precision())
    assert relative_error(np.concatenate(actual), expected(case)) < WEIGHT_LIMITS["fp32"]


def test_caches_grow_and_shrink_with_the_batch_and_leave_their_parent_alone():
    def outputs(backend):
        runtime = talker(backend)
        long, parent = runtime.open(600), runtime.open(7)
        calls = [prefill(runtime, long, 510), prefill(runtime, parent, 7)]
        twins = [runtime.open(30, parent, 7) for _ in range(2)]
        calls += [step(runtime, [long, *twins], [510 + n, 7 + n, 7 + n]) for n in range(4)]
        runtime.close(long)
        late = runtime.open(30, parent, 7)
        calls.append(step(runtime, [late, *twins], [7, 11, 11]))
        return np.concatenate([call.result()["y"] for call in calls])

    assert relative_error(outputs(backend_for("mlx")), outputs(ReferenceBackend())) < 3e-6


def test_a_step_updates_its_cache_in_place():
    runtime = talker(backend_for("mlx"))
    slot, addresses = runtime.open(30), set()
    for start in range(6):
        step(runtime, [slot], [start]).result()
        memory = runtime._memories[slot]
        addresses.add(tuple(np.asarray(memory[item]).ctypes.data for item in memory if item.grows))
    assert [len(halves) for halves in addresses] == [2]


def test_lengths_and_positions_seldom_cause_a_trace(monkeypatch):
    from sonant.backends.mlx import runtime as module

    traced, lower = [], module.lower
    monkeypatch.setattr(module, "lower", lambda p, *rest: traced.append(p.stage) or lower(p, *rest))
    runtime = talker(backend_for("mlx"))
    for steps in range(1, 65, 3):
        prefill(runtime, slot := runtime.open(100), steps)
        step(runtime, [slot], [steps]).result()
        runtime.close(slot)
    assert sorted(traced) == ["frame", "prefill", "prefill", "prefill"]


def test_a_call_is_ready_once_another_is_queued_or_the_caller_is_idle():
    runtime = talker(backend_for("mlx"))
    slot = runtime.open(30)
    first = step(runtime, [slot], [0])
    assert not first.ready()
    second = step(runtime, [slot], [1])
    assert [first.ready(), second.ready(), second.ready()] == [True, False, True]


@pytest.mark.parametrize("format", ["fp32", "bf16", "int8", "int4"])
def test_a_second_load_reads_no_weights(format):
    def product(weight):
        g = Graph("frame")
        program = g.finish(y=g.linear(g.input("x", 45), weight))
        settings = Origin("packed", "1"), Precision(backbone=format), CAPACITY
        runtime = backend_for("mlx").load({"p": program}, *settings)
        return runtime.run("p", Batch([runtime.open(1)], [0], [1]), {"x": normal(1, 45)}).result()

    weight = matrix(300, 45)
    assert np.array_equal(product(weight)["y"], product(replace(weight, read=None))["y"])


def test_auto_takes_mlx_on_apple_silicon_only_with_a_gpu(monkeypatch, caplog):
    import mlx.core as mx

    def chosen(default, gpus):
        monkeypatch.setattr(mx, "default_device", lambda: mx.Device(default))
        monkeypatch.setattr(mx, "device_count", lambda kind: gpus)
        return backends.open_backend("auto", 1).name

    monkeypatch.setattr(backends, "_has_nvidia_card", lambda: False)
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


def test_asking_for_mlx_without_it_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "sonant.backends.mlx", raising=False)
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    with pytest.raises(InputError, match=r"sonant\[mlx\]"):
        backends.open_backend("mlx", None)
