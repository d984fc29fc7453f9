from dataclasses import fields, replace

import numpy as np
import pytest

from sonant.backends.base import Batch, Capacity
from sonant.backends.cpu import CpuBackend
from sonant.engine.introspection import model_of
from sonant.models.qwen3.config import CODEC, CONFIGS
from sonant.models.qwen3.model import _EndCode
from sonant.weights.precision import Precision
from tests.models.qwen3.cases import CASES, RECORDED, THINNING
from tests.models.qwen3.checkpoints import listings
from tests.support.checkpoints import listing_digest
from tests.support.devices import DEVICES
from tests.support.measures import decibels

UPSTREAM = dict(np.load(RECORDED))


def agreement(audio, name):
    return decibels(audio[::THINNING], UPSTREAM[f"{name}: audio"])


def stream(engine, request):
    options = {field.name: getattr(request, field.name) for field in fields(request)[1:]}
    return list(engine.stream(request.text, **options))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_codes_and_audio_match_upstream(name, device, engines, monkeypatch):
    case, frames, check = CASES[name], [], _EndCode.check
    engine = engines(case.checkpoint, device)

    def watched(rule, slots, steps, limits, outputs):
        frames.extend(outputs["frame"])
        return check(rule, slots, steps, limits, outputs)

    monkeypatch.setattr(_EndCode, "check", watched)
    [speech] = engine.generate_batch([case.request()])
    assert np.array_equal(frames[: speech.stats.frames], UPSTREAM[f"{name}: codes"])
    assert agreement(speech.audio, name) > 60
    assert (speech.stats.reason == "end") == (case.checkpoint == "ending")


def test_the_recordings_tell_the_cases_apart():
    openings = {UPSTREAM[f"{name}: codes"][:8].tobytes() for name in CASES}
    assert len(openings) == len(CASES)


def test_the_reference_device_matches_too(engines):
    name = "in context, stream"
    [speech] = engines(CASES[name].checkpoint, "reference").generate_batch([CASES[name].request()])
    assert agreement(speech.audio, name) > 60


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("chunk_frames", [1, 5])
@pytest.mark.parametrize("name", ["past the window", "in context past the window"])
def test_streamed_audio_matches_a_whole_decode(name, chunk_frames, device, engines):
    request = replace(CASES[name].request(), chunk_frames=chunk_frames)
    chunks = stream(engines(CASES[name].checkpoint, device), request)
    assert len(chunks) > 4
    assert agreement(np.concatenate(chunks), name) > 60


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("checkpoint", ["0.6b-custom-voice", "0.6b-base", "1.7b-voice-design"])
def test_one_batch_mixes_voices_languages_and_options(checkpoint, device, engines):
    names = [name for name, case in CASES.items() if case.checkpoint == checkpoint]
    results = engines(checkpoint, device).generate_batch([CASES[n].request() for n in names])
    assert min(agreement(s.audio, name) for s, name in zip(results, names, strict=True)) > 60


def test_int8_gives_the_same_bits_alone_and_in_a_batch(engines):
    engine = engines("0.6b-base", precision="int8")
    cases = [case for case in CASES.values() if case.checkpoint == "0.6b-base"]
    requests = [replace(case.request(), temperature=0.9, max_frames=6) for case in cases]
    for request, speech in zip(requests, engine.generate_batch(requests), strict=True):
        assert np.array_equal(np.concatenate(stream(engine, request)), speech.audio)


@pytest.mark.parametrize("heard", [3, 10, 11, 90])
def test_priming_leaves_the_state_of_a_full_decode(heard, engines):
    model = model_of(engines("0.6b-base"))
    runtime = CpuBackend(1).load(model.programs, model.origin, Precision(), Capacity(2, 1 << 20))
    frames = np.random.default_rng(0).integers(0, 2048, (heard + 2, 16))

    def audio_after(history):
        slot, start = runtime.open(1), 0
        for program, codes in [*history, ("codec", frames[heard:])]:
            if len(codes):
                outputs = runtime.run(
                    program, Batch([slot], [start], [len(codes)]), {"frame": codes}
                )
                start += len(codes)
        return outputs.result()["audio"]

    priming = [(s.program, s.inputs["frame"]) for s in model._decoder.priming(frames[:heard])]
    assert len(priming[-1][1]) == min(heard, 10)
    assert np.array_equal(audio_after(priming), audio_after([("codec", frames[:heard])]))


@pytest.mark.parametrize(
    ("variant", "count", "parameters", "digest"),
    [
        ("0.6b-custom-voice", 402, 905_788_672, None),
        ("0.6b-base", 478, 914_643_008, None),
        ("1.7b-custom-voice", 404, 1_916_676_352, None),
        ("1.7b-base", 480, 1_928_677_440, None),
        ("1.7b-voice-design", 404, 1_916_676_352, "56dae77496663338"),
    ],
)
def test_the_loader_reads_exactly_the_published_tensors(variant, count, parameters, digest):
    talker, codec = (
        {name: tensor.shape for name, tensor in listing.items()}
        for listing in listings(CONFIGS[variant], CODEC)
    )
    assert (len(talker), sum(map(np.prod, talker.values()))) == (count, parameters)
    assert digest in (None, listing_digest(talker))
    assert (len(codec), listing_digest(codec)) == (496, "25479d7535e96802")
