import math

import numpy as np
import pytest

import sonant
from sonant.diagnostics.accuracy import compare_with_fp32
from sonant.engine.introspection import client_of
from sonant.models.maya2.config import Config
from sonant.models.maya2.voices import Speakers
from tests.models.maya2.cases import CASES, RECORDED, TRANSCRIPT, agreement, clip, tensors_of
from tests.support.checkpoints import listing_digest
from tests.support.devices import DEVICES
from tests.support.measures import decibels


@pytest.fixture(scope="module", params=DEVICES)
def engine(request, maya_folder):
    with sonant.load(maya_folder, device=request.param, precision="fp32") as engine:
        yield engine


@pytest.mark.parametrize("name", CASES)
def test_codes_and_audio_match_the_recorded_ones(engine, name, observed):
    assert agreement(engine, name) > 60
    codes = [frame for frame, _ in observed]
    np.testing.assert_array_equal(codes, np.load(RECORDED / f"{name}.npz")["codes"])


def test_the_cases_tell_the_modes_apart():
    takes = {np.load(RECORDED / f"{name}.npz")["codes"].tobytes() for name in CASES}
    assert len(takes) == len(CASES)


def test_all_modes_share_a_batch(engine):
    requests = [sonant.Request(case.text, **case.request) for case in CASES.values()]
    for request, speech in zip(requests, engine.generate_batch(requests), strict=True):
        assert decibels(speech.audio, engine.generate_batch([request])[0].audio) > 60


def test_a_clips_codes_and_speaker_vector_match(engine, monkeypatch):
    vectors, fold = [], Speakers.of
    monkeypatch.setattr(Speakers, "of", lambda self, v: vectors.append(v) or fold(self, v))
    _, voice = client_of(engine).voices.get(
        sonant.Request("", voice=clip(), ref_text=f"{TRANSCRIPT} Anew.")
    )
    expected = np.load(RECORDED / "clip.npz")
    np.testing.assert_array_equal(voice.references[0].codes, expected["codes"])
    assert decibels(vectors[0], expected["vector"]) > 80


def test_the_reference_device_matches_too(maya_folder):
    with sonant.load(maya_folder, device="reference", precision="fp32") as engine:
        assert agreement(engine, "named") > 60


def test_the_loader_reads_exactly_the_published_tensors():
    release, codec = tensors_of(Config())
    shapes = {name: tensor.shape for name, tensor in release.items()}
    assert (len(shapes), len(codec)) == (731, 350)
    assert sum(map(math.prod, shapes.values())) == 2_502_398_656
    assert listing_digest(shapes) == "b14e7492b73db1af"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("precision", "exact", "rounded"),
    [("fp32,backbone=int8", "head", "backbone"), ("fp32,head=int8", "backbone", "head")],
)
def test_backbone_and_depth_take_their_own_precision(
    maya_folder, device, precision, exact, rounded
):
    with sonant.load(maya_folder, device=device, precision=precision) as engine:
        errors = {part.part: part.error for part in compare_with_fp32(engine, 3)}
    assert errors[exact] < 1e-4 < errors[rounded] < 0.05
