"""The published Mimi, which is Maya 2's codec, on recorded speech and beside transformers."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from sonant.audio.recordings import read_recording
from sonant.backends.cpu import CpuBackend
from sonant.engine.core.guards import LONGEST_SILENCE_S, LOOPS
from sonant.layers.mimi import Mimi
from sonant.models.maya2.config import Settings
from sonant.weights.checkpoint import Checkpoint, Origin
from sonant.weights.precision import Precision
from sonant.weights.tensors import open_tensors
from tests.layers.test_mimi import run_in_chunks
from tests.support.measures import decibels

pytestmark = pytest.mark.accept
RATE, BOOKS = 24000, 32
RULES = [LOOPS, Settings().loop_rule(raw=False)]  # the engine's and Maya 2's
CLIPS = [Path(__file__).parents[1] / "data" / name for name in ("john.wav", "lj.wav")]


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download("kyutai/mimi", allow_patterns=["*.json", "*.safetensors"]))


@pytest.fixture(scope="module")
def w(folder):
    tensors = open_tensors(folder / "model.safetensors")
    return Checkpoint(tensors, Origin.of_tensors(tensors))


@pytest.fixture(scope="module")
def clips():
    return [read_recording(path, max_seconds=10).audio for path in CLIPS]


@pytest.fixture(scope="module")
def upstream(folder, clips):
    import torch
    from transformers import MimiModel

    model, speech = MimiModel.from_pretrained(folder).eval(), np.concatenate(clips)[:-700]
    with torch.inference_mode():
        codes = model.encode(torch.from_numpy(speech)[None, None], num_quantizers=BOOKS)[0]
        audio = model.decode(codes)[0].ravel().numpy()
    return SimpleNamespace(speech=speech, codes=codes[0].T.numpy().astype(np.int32), audio=audio)


def encode(w, audio, books):
    encoder = Mimi().encoder(w, books)
    return encoder.codes(
        audio, lambda inputs, steps: run_in_chunks("cpu", encoder.program, w, inputs, steps, 8)
    )


def test_the_encoder_gives_the_same_codes(w, upstream):
    assert np.array_equal(encode(w, upstream.speech, BOOKS), upstream.codes)


@pytest.mark.parametrize(("default", "chunk", "least_db"), [(False, 1, 100), (True, 8, 60)])
def test_the_streaming_decoder_gives_the_same_audio(w, upstream, default, chunk, least_db):
    program, codes = Mimi().decoder(w, BOOKS), upstream.codes
    precision = Precision(codec=CpuBackend().fast_codec([program]) if default else "fp32")
    outputs = run_in_chunks("cpu", program, w, {"frame": codes}, len(codes), chunk, precision)
    assert decibels(outputs["audio"].ravel(), upstream.audio) > least_db


def fires(codes, rule):
    """Whether the stall rule or the loop rule would stop the sequence after any frame."""
    counts = np.arange(1, len(codes) + 1)
    stalled, periodic = rule.find(codes[counts[:, None] + np.arange(-rule.span, 0)], counts)
    return bool(stalled.any()), bool(periodic.any())


@pytest.mark.parametrize("room_noise_db", [None, -75, -55])
def test_speech_with_long_pauses_is_neither_a_stall_nor_a_loop(w, clips, room_noise_db):
    """Each pause is nearly as long as the silence guard allows, and a single word parts two."""
    john, lj = clips
    pause = np.zeros(int((LONGEST_SILENCE_S - 0.2) * RATE), np.float32)
    audio = np.concatenate([john, pause, lj[: RATE // 2], pause, lj[RATE // 2 :]])
    if room_noise_db is not None:
        noise = np.random.default_rng(0).standard_normal(len(audio), np.float32)
        audio += noise * 10 ** (room_noise_db / 20)
    codes = encode(w, audio, 2)
    assert [fires(codes, rule) for rule in RULES] == [(False, False)] * len(RULES)


@pytest.mark.parametrize("rule", RULES)
def test_the_same_rules_catch_real_codes_that_repeat(upstream, rule):
    codes = upstream.codes
    assert fires(np.vstack([codes, codes[[10] * rule.stall]]), rule)[0]
    assert fires(np.vstack([codes, np.tile(codes[10:17], (10, 1))]), rule)[1]
