from functools import partial

import numpy as np
import pytest

import sonant
from sonant.diagnostics.accuracy import compare_with_fp32
from sonant.engine.introspection import first_sequence, model_of
from sonant.engine.loading import open_engine
from sonant.models import registry
from sonant.models.base import GenerationParams, SequenceSpec
from sonant.models.codes import BAN
from tests.models.lfm.cases import END, TEXT, tone
from tests.support.devices import DEVICES
from tests.support.scripted import Watched, heard, scripted_engine

RAW = {"raw": True, "max_frames": 12, "seed": 3}


def test_a_seed_gives_the_same_audio_streamed_whole_and_in_a_batch(engine):
    alone = engine.generate(TEXT, **RAW).audio
    chunks = list(engine.stream(TEXT, **RAW))
    batch = engine.generate_batch(sonant.Request(TEXT, **RAW | {"seed": s}) for s in (1, 3, 5))
    assert (len(chunks[0]), len(chunks[-1]), len(alone)) == (1440, 480, 12 * 1920)
    assert np.array_equal(heard(chunks), alone)
    assert [np.array_equal(speech.audio, alone) for speech in batch] == [False, True, False]


def test_running_ahead_of_a_slow_device_changes_nothing(engine, folder, generation, script):
    script.forced = {7: END}
    model = registry.load_model(folder(generation), {})
    with scripted_engine(model, Watched(lag=3)) as late:
        speech = late.generate(TEXT, **RAW)
        replies = [e.conversation(seed=1, max_steps=20).send("Hi.") for e in (engine, late)]
        assert list(map(list, replies))
    assert (speech.stats.frames, speech.stats.reason) == (7, "end")
    assert np.array_equal(speech.audio, engine.generate(TEXT, **RAW).audio)
    assert replies[0].text == replies[1].text
    assert np.array_equal(replies[0].audio, replies[1].audio)


def test_an_ordinary_request_keeps_within_its_minimum_and_cap(engine):
    model = model_of(engine)
    spec = SequenceSpec(TEXT, GenerationParams(model.sampling, model.settings), 0, minimum=4, cap=9)
    sequence = model.sequence(spec, model.default_voice)
    assert (sequence.limit, sequence.inputs["end_bias"].ravel().tolist()) == (9, [BAN] * 4 + [0])
    speech = engine.generate("Hello there.", seed=1, max_frames=8)
    assert (speech.stats.frames, len(speech.audio)) == (8, 8 * 1920)


def test_the_end_bias_reaches_the_depth_decoder(engine, monkeypatch):
    monkeypatch.setattr("sonant.models.codes.BAN", 1e9)
    assert engine.generate(TEXT, temperature=0).stats.frames == 0


@pytest.mark.parametrize(
    ("generation", "text", "settings", "expected"),
    [
        (2, "Hi", {"voice": "UK-male"}, "Perform TTS. Use the UK male voice."),
        (3, "Hi", {"voice": "uk-male"}, "Perform TTS in British English using a male voice."),
        (3, "Hej", {"language": "Swedish"}, "Perform TTS in Swedish using a female voice."),
        (3, "Das ist gut.", {}, "Perform TTS in German using a female voice."),
        (3, "こんにちは", {}, "Perform TTS in Japanese using a female voice."),
    ],
)
def test_the_system_prompt_picks_voice_and_language(engine, text, settings, expected):
    assert first_sequence(engine, sonant.Request(text, **settings)).prefix.key[1] == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"voice": tone(2)}, "cannot clone a voice; choose from"),
        ({"voice": "alba"}, "has no voice 'alba'"),
        ({"language": "hi"}, "does not speak Hindi"),
        ({"instruction": "Warm."}, "takes no instruction"),
    ],
)
def test_what_the_model_cannot_do_is_refused(engine, settings, message):
    with pytest.raises(sonant.InputError, match=message):
        engine.generate("Hello.", **settings)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_lower_precisions_stay_close_to_fp32(folder, generation, device, precision):
    find = partial(registry.load_model, folder(generation), {})
    with open_engine(find, device, precision, threads=1, max_requests=1) as engine:
        backbone, head, codec = compare_with_fp32(engine, 4)
    assert head.passed
    assert codec.passed
    # Untrained short convolutions magnify each other's errors, as docs/lfm-audio.md shows.
    # tests/layers/test_lfm.py holds each kind of block to the limit itself.
    assert (
        0 < backbone.error < (3 if (generation, precision) == (2, "int8") else 1) * backbone.limit
    )
