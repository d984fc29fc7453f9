"""What the shared op table cannot show: ops fused across a program, streams, and memory limits."""

import logging
import subprocess
import sys
from dataclasses import replace
from functools import partial, reduce
from types import SimpleNamespace

import numpy as np
import pytest

from sonant import backends
from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, State
from sonant.backends.reference import ReferenceBackend
from sonant.cli import options
from sonant.errors import InputError, ModelError
from sonant.layers.transformer import Block, SelfAttention, rotary_frequencies, transformer
from sonant.models import registry
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision, parse_precision
from tests.backends.test_ops import expected, run_case
from tests.support.devices import backend_for, needs_cuda
from tests.support.measures import relative_error
from tests.support.op_cases import Case, matrix, norm, normal, snake

ORIGIN = Origin("test", "1")
BF16 = Precision("bf16", "bf16", "bf16", "bf16")
DEFAULT = replace(BF16, codec="fp16")
INT8 = replace(DEFAULT, backbone="int8", head="int8")


def blocks(width, hidden, count=2, window=None, kind="rms", heads=(2, 1, 32)):
    queries, keys, size = heads
    head_norm, swiglu = norm("rms", size), kind == "rms"
    return [
        Block(
            norm(kind, width),
            SelfAttention(
                matrix((queries + 2 * keys) * size, width),
                Attention(queries, rotary_frequencies(size, 1e4), False, head_norm, head_norm),
                KvCache(keys, size, window),
                matrix(width, queries * size),
            ),
            norm(kind, width),
            matrix(hidden * (1 + swiglu), width),
            "swiglu" if swiglu else "gelu",
            matrix(width, hidden),
        )
        for _ in range(count)
    ]


def in_part(part, *sizes):
    return replace(matrix(*sizes), part=part)


def upsampling(g):
    """Each matmul writes the next one's operand: through a reshape, a Snake and padding."""
    x = g.reshape(g.linear(g.input("x", 32), in_part("codec", 96, 32, 2), before=snake(32)), 32)
    hidden = g.linear(x, in_part("codec", 64, 32, 3), before=snake(32), dilation=2)
    x = g.linear(hidden, in_part("codec", 32, 64), before=snake(64), add=x)
    return g.linear(x, in_part("exact", 1, 32, 7), before="elu")


def elu_codec(g):
    """With no Snake, a codec can run in bf16, and its exact parts in tf32."""
    x = g.linear(g.input("x", 32, rows=3), in_part("codec", 64, 32, 3), before="elu")
    return g.linear(x, in_part("exact", 32, 64, 2), before="elu", dilation=2)


def residual_units(g):
    """Units of a width that takes two tiles, and then of SEANet's kind."""
    x = g.input("x", 96, rows=12)
    for dilation in (1, 3):
        hidden = g.linear(x, in_part("codec", 96, 96, 3), before=snake(96), dilation=dilation)
        x = g.linear(hidden, in_part("codec", 96, 96), before=snake(96), add=x)
    hidden = g.linear(x, in_part("exact", 32, 96, 2), before="elu", activation="elu")
    return g.linear(hidden, in_part("exact", 96, 32), add=x)


def depth_decoder(g, heads=(4, 2, 32), kind="rms", levels=3):
    """Samplers that look up their codes, short attention, and a term for each request."""
    stack, table = blocks(64, 96, 1, levels + 2, kind, heads), in_part("exact", 5, 64)
    x, term, settings = g.input("x", 64, rows=2), g.input("term", 64), g.input("settings", 6)
    results = []
    for level in range(levels):
        x = transformer(g, x, stack, position=level + 1 if level else 0)
        results.append(g.add(x, term))
        x = g.embed(g.sample(g.columns(g.pool(results[-1], "last"), 0, 6), settings), table)
    return reduce(g.concat_rows, results)


def forced_codes(name, values, random):
    """A drawn code could differ by rounding. One in six lies past the table."""
    if name == "settings":
        values[:] = 1, 0, 1, 1, 0.5, 0
        values[..., -1] = random.integers(0, 6, values.shape[:2])
    return values


def stored_and_loaded(g):
    state, x = State(1, 32), g.input("x", 32)
    before = g.load(state)
    g.store(g.linear(x, matrix(32, 32)), state)
    return g.linear(g.load(state), matrix(32, 32), add=before)


def deep_and_narrow(g):
    """Matmuls that are split along their depth, and summed by the norm that follows."""
    x = g.linear(g.input("x", 2048), matrix(32, 2048), activation="silu")
    return g.linear(x, matrix(40, 32), norm=norm("layer", 32))


def joined(g):
    """Parts that are made in place, copied, used again, and reshaped."""
    x = g.input("x", 32)
    a, b, c = (g.activate(x, function) for function in ("relu", "tanh", "sin"))
    wide = g.concat(g.concat(a, x), g.linear(b, matrix(32, 32)))
    tall = g.concat_rows(g.concat_rows(a, g.add(b, c)), g.reshape(wide, 32))
    return g.concat_rows(g.linear(tall, matrix(32, 32)), g.reshape(g.constant(normal(64)), 32))


FUSED = [
    Case("stack", lambda g: transformer(g, g.input("x", 64), blocks(64, 96))),
    Case("stack-frame", lambda g: transformer(g, g.input("x", 64), blocks(64, 96)), "frame"),
    Case(
        "stack-window",
        lambda g: transformer(g, g.input("x", 64, rows=2), blocks(64, 96, 2, 9, "layer")),
        "codec",
    ),
    Case("upsampling", upsampling, "codec"),
    Case("elu-codec", elu_codec, "codec"),
    Case("residual-units", residual_units, "codec"),
    Case("depth-decoder", depth_decoder, "frame", forced_codes),
    Case(
        "depth-decoder-layer",
        partial(depth_decoder, heads=(4, 4, 64), kind="layer"),
        "frame",
        forced_codes,
    ),
    Case(
        "stack-frame-wide",
        lambda g: transformer(g, g.input("x", 160), blocks(160, 544, 1, heads=(4, 2, 40))),
        "frame",
    ),
    Case(
        "stack-frame-layer",
        lambda g: transformer(g, g.input("x", 130), blocks(130, 257, 1, kind="layer")),
        "frame",
    ),
    Case(
        "matvec",
        lambda g: g.linear(g.input("x", 160), matrix(10, 160), norm=norm("rms", 160)),
        "frame",
    ),
    Case("stored-and-loaded", stored_and_loaded, "frame"),
    Case("deep-and-narrow", deep_and_narrow),
    Case("joined", joined, "frame"),
]


def fused_variants():
    for case in FUSED:
        yield pytest.param(case, Precision(), 5e-6, id=case.name)
        yield pytest.param(case, BF16, 0.015, id=f"{case.name}-bf16")
        if case.stage == "codec":
            yield pytest.param(
                case, DEFAULT, 0.015 if "stack" in case.name else 1e-3, id=f"{case.name}-fp16"
            )
        else:
            yield pytest.param(case, INT8, 0.03, id=f"{case.name}-int8")


@needs_cuda
@pytest.mark.parametrize(("case", "precision", "limit"), list(fused_variants()))
def test_fused_ops_match_the_reference(case, precision, limit):
    actual = run_case(backend_for("cuda"), case, precision, schedule_seed=2)
    assert relative_error(np.concatenate(actual), expected(case)) < limit


@needs_cuda
@pytest.mark.parametrize(
    ("precision", "limit"),
    [
        (Precision(), 2e-5),
        (BF16, 0.02),
        (Precision("int8", kv="int8"), 0.04),
        (Precision("int4"), 0.25),
    ],
    ids=["fp32", "bf16", "int8", "int4"],
)
def test_every_bucket_agrees_at_a_real_width(precision, limit):
    stack = blocks(1024, 2048, count=1, heads=(16, 8, 128))
    prefill, frame = Graph("prefill"), Graph("frame")
    programs = {
        name: g.finish(y=transformer(g, g.input("x", 1024), stack))
        for name, g in {"prefill": prefill, "frame": frame}.items()
    }
    capacity = Capacity(200, 1 << 30, positions=1024, batch=200, prefill_steps=1024)

    def outputs(backend, precision):
        runtime = backend.load(programs, ORIGIN, precision, capacity)
        slots = [runtime.open(1024 if i == 0 else 96) for i in range(200)]
        done = [0] * len(slots)
        calls = [("prefill", [700]), ("prefill", [40, 1, 5]), ("prefill", [3] * 30)]
        calls += [("prefill", [6] * n) for n in (1, 5, 10, 20)]
        calls += [("frame", [1] * n) for n in (1, 2, 3, 7, 13, 30, 50, 100, 200)]
        for name, steps in calls:
            batch = Batch(slots[: len(steps)], done[: len(steps)], steps)
            yield runtime.run(name, batch, {"x": normal(sum(steps), 1024)}).result()["y"]
            done[: len(steps)] = np.add(batch.starts, steps).tolist()

    pairs = outputs(backend_for("cuda"), precision), outputs(ReferenceBackend(), Precision())
    assert np.max(list(map(relative_error, *pairs))) < limit  # `max` would skip a NaN.


@needs_cuda
def test_a_snake_codec_at_its_published_size_is_within_35_db_in_a_large_batch():
    programs = {"codec": registry.load_random("qwen3-tts", {}).programs["codec"]}
    capacity = Capacity(16, 1 << 20, batch=16, codec_steps=256, chunk_steps=16)
    codes = np.random.default_rng(0).integers(0, 2048, (256, 16), np.int32)

    def audio(precision):
        runtime = backend_for("cuda").load(programs, ORIGIN, precision, capacity)
        slots = [runtime.open(1) for _ in range(16)]
        calls = [Batch(slots, [0] * 16, [16] * 16), Batch(slots[:1], [16], [1])]
        for batch in calls:
            yield runtime.run("codec", batch, {"frame": codes[: sum(batch.steps)]}).result()[
                "audio"
            ]

    errors = list(map(relative_error, audio(DEFAULT), audio(Precision())))
    assert np.max(errors) < 10 ** (-35 / 20)


def loud_in_the_middle(gain):
    """A codec whose hidden channels are `gain` times larger, which its next weights undo. The ELU
    and the clamp would both hide an infinity."""

    def scaled(weight, factor):
        return replace(weight.scaled(np.full(weight.outputs, factor, np.float32)), bias=None)

    g = Graph("codec")
    x = g.linear(g.input("x", 32, rows=4), scaled(in_part("codec", 64, 32, 3), gain))
    x = g.linear(x, scaled(in_part("codec", 32, 64, 2), 1 / gain), activation="elu")
    return {"codec": g.finish(audio=g.linear(x, in_part("exact", 1, 32, 3), activation="clamp"))}


def decode(backend, programs, precision, x):
    """Four steps for each of two requests."""
    runtime = backend.load(programs, ORIGIN, precision, Capacity(2, 1 << 20))
    batch = Batch([runtime.open(4), runtime.open(4)], [0, 0], [4, 4])
    return runtime.run("codec", batch, {"x": x}).result()["audio"].reshape(2, -1)


@needs_cuda
@pytest.mark.parametrize("gain", [1e-3, 1e6, 1e12])
def test_a_codec_that_overflows_fp16_runs_in_tf32(gain, caplog):
    programs, x = loud_in_the_middle(gain), normal(32, 32)
    audio = decode(backend_for("cuda"), programs, DEFAULT, x)
    assert relative_error(audio, decode(ReferenceBackend(), programs, Precision(), x)) < 2e-3
    assert ("overflows fp16" in caplog.text) == (gain > 1)


@needs_cuda
@pytest.mark.parametrize("spike", [1e3, -1e3, 1e9])
def test_an_overflow_while_running_gives_nan_and_no_wrong_sample(spike):
    programs, x = loud_in_the_middle(1e3), normal(32, 32)
    x[5] = spike
    audio = decode(backend_for("cuda"), programs, DEFAULT, x)
    exact, kept = decode(ReferenceBackend(), programs, Precision(), x), np.isfinite(audio)
    assert kept.all(1).tolist() == [False, True]
    assert np.abs(audio - exact)[kept].max() < 0.01


@needs_cuda
@pytest.mark.parametrize(("free_gib", "level"), [(3.5, "int8"), (8, "bf16")])
def test_auto_is_int8_where_bf16_would_not_fit(monkeypatch, free_gib, level):
    backend, model = backend_for("cuda"), registry.load_random("qwen3-tts:1.7b", {})
    monkeypatch.setattr(backend._gpu, "free_bytes", lambda: int(free_gib * 2**30))
    assert backend.precision_for(model.programs.values()) == level


@pytest.mark.parametrize(
    ("model", "text", "device"),
    [
        ("pocket-tts", "Hello there.", "cpu"),
        ("pocket-tts", "Hello there. " * 500, "auto"),
        ("pocket-tts", None, "auto"),
        ("qwen3-tts", "Hi.", "auto"),
    ],
)
def test_one_short_request_to_a_small_model_does_not_start_cuda(monkeypatch, model, text, device):
    opened = []
    monkeypatch.setattr(options, "wants_cuda", lambda device: True)
    monkeypatch.setattr(registry, "load_model", registry.load_random)
    monkeypatch.setattr(
        options,
        "open_engine",
        lambda find, device, *rest, **limits: opened.append((device, limits)),
    )
    options.ModelChoice(model, "auto", "auto", None, {}).open_for(text)
    assert opened == [(device, {"max_requests": 1})]


@pytest.mark.parametrize(("fast_codec", "used"), [("fp16", "fp16"), ("int16", "fp32")])
def test_an_fp16_codec_runs_in_fp32_on_other_devices(fast_codec, used):
    assert parse_precision("codec=fp16", auto="int8", fast_codec=fast_codec).codec == used


def running_sums():
    programs = {}
    for stage in ("frame", "codec"):
        g, state = Graph(stage), State(1, 4096)
        total = g.add(g.load(state), g.input("x", 4096, stepped=False))
        g.store(total, state)
        programs[stage] = g.finish(y=total)
    return programs


@needs_cuda
def test_a_slot_reopened_under_calls_in_flight_starts_clean():
    runtime = backend_for("cuda").load(running_sums(), ORIGIN, Precision(), Capacity(1, 1 << 20))
    kept = []
    for turn in range(100):
        slot = runtime.open(1)
        for stage in ("frame", "codec"):
            given = {"x": np.full((1, 4096), turn, np.float32)}
            runtime.run(stage, Batch([slot], [0], [1]), given)  # Dropped unread.
            kept.append(runtime.run(stage, Batch([slot], [1], [1]), given))
        runtime.close(slot)
    results = [np.unique(pending.result()["y"]).tolist() for pending in kept]
    assert results == [[2 * turn] for turn in range(100) for _ in range(2)]


@needs_cuda
def test_large_results_that_are_kept_stay_whole_and_pin_no_more_memory(monkeypatch):
    g = Graph("codec")
    programs = {"codec": g.finish(y=g.activate(g.input("x", 1 << 16), "relu"))}
    backend, capacity = backend_for("cuda"), Capacity(1, 1 << 20, codec_steps=1)
    runtime = backend.load(programs, ORIGIN, Precision(), capacity)
    batch = Batch([runtime.open(1)], [0], [1])

    def launch(value):
        return runtime.run("codec", batch, {"x": np.full((1, 1 << 16), value, np.float32)})

    assert not launch(0).result()["y"].flags.owndata
    monkeypatch.delattr(type(backend._gpu), "host_buffer")
    kept = []
    for n in range(20):
        kept += [call.result()["y"][0, 1:] for call in (launch(n), launch(n + 20))]
    assert [set(y) for y in kept] == [{value} for n in range(20) for value in (n, n + 20)]


@needs_cuda
def test_a_model_too_large_for_the_gpu_is_refused_and_leaves_it_usable():
    backend, capacity = backend_for("cuda"), Capacity(1, 1 << 20)
    with pytest.raises(ModelError, match=r"does not fit in the .* GiB"):
        backend.load(running_sums(), ORIGIN, Precision(), replace(capacity, slots=1 << 26))
    runtime = backend.load(running_sums(), ORIGIN, Precision(), capacity)
    x = normal(1, 4096)
    y = runtime.run("frame", Batch([runtime.open(1)], [0], [1]), {"x": x}).result()["y"]
    assert np.array_equal(y, x)


def test_without_a_gpu_auto_is_the_cpu_and_imports_no_torch():
    script = (
        "import sys; from sonant import backends; backends._has_nvidia_gpu = lambda: False;"
        "print(backends.open_backend('auto', 1).name, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu False\n"


@pytest.mark.accept
def test_an_old_gpu_is_named_and_auto_falls_back(monkeypatch, caplog):
    torch = pytest.importorskip("torch")
    pytest.importorskip("triton")
    turing = SimpleNamespace(name="Tesla T4", major=7, minor=5)
    monkeypatch.setattr(backends, "_has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: turing)
    with pytest.raises(InputError, match=r"Tesla T4 has compute capability 7\.5"):
        backends.open_backend("cuda", None)
    with caplog.at_level(logging.WARNING, "sonant"):
        assert backends.open_backend("auto", 1).name == "cpu"
    assert "Tesla T4" in caplog.text
