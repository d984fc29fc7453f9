from itertools import pairwise

import numpy as np
import pytest

import sonant
from sonant.audio.encoding import encode
from sonant.audio.recordings import Recording, split_at_pauses
from sonant.engine.introspection import client_of, model_of, usage
from tests.models.lfm.cases import tone
from tests.models.lfm.checkpoints import LFM3_TOKENS as TOKENS
from tests.support.devices import DEVICES
from tests.support.noises import NOISES, noise

RATE = 16000


def test_a_long_recording_is_cut_at_its_pauses(engine, tokens, script):
    audio, _ = tone(50)
    audio[int(21.0 * RATE) : int(21.4 * RATE)] *= 0.01
    script.forced = {3: tokens["im_end"]}
    transcript = engine.transcribe((audio, RATE))
    first, second = transcript.pieces
    assert (first.start_s, second.start_s, second.end_s) == (0, first.end_s, pytest.approx(50))
    assert 21.05 < first.end_s < 21.35
    assert (first.reason, transcript.text) == ("end", f"{first.text} {second.text}")
    assert engine.transcribe((audio[round(second.start_s * RATE) :], RATE)).text == second.text


@pytest.mark.parametrize("seconds", [0.01, 30, 30.001, 31, 60.5, 200])
@pytest.mark.parametrize("rate", [8000, 11025])
def test_pieces_lose_nothing_and_are_never_too_long_or_tiny(seconds, rate):
    audio = np.random.default_rng(0).standard_normal(int(seconds * rate)).astype(np.float32)
    audio[-rate:] = 0
    pieces = split_at_pauses(Recording(audio, rate, "noise"), 30)
    assert np.array_equal(np.concatenate([piece.audio for piece in pieces]), audio)
    assert all(min(seconds, 1) * 0.99 <= piece.seconds <= 30 for piece in pieces)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("clip", [(0.2,), (30, 11025)])
def test_a_short_and_the_longest_clip(engines, generation, tokens, script, clip, device):
    engine, script.forced = engines(generation, device), {2: tokens["im_end"]}
    [piece] = engine.transcribe(tone(*clip)).pieces
    assert (piece.reason, bool(piece.text)) == ("end", True)


def test_files_bytes_and_silence(engine, tmp_path):
    (path := tmp_path / "tone.wav").write_bytes(encode(*tone(0.3), "wav"))
    assert engine.transcribe(path) == engine.transcribe(path.read_bytes())
    assert engine.transcribe(path).pieces[0].reason == "cap"
    silent = engine.transcribe((np.zeros(RATE), RATE))
    assert (silent.text, silent.pieces[0].reason, silent.audio_s) == ("", "silence", 1)


@pytest.mark.parametrize("kind", NOISES)
def test_noise_is_not_given_to_the_model(engines, script, kind):
    audio = 0.02 * noise(kind, 5, RATE)
    assert engines(3).transcribe((audio, RATE)).pieces[0].reason == "silence"
    assert list(engines(3).transcribe_live([audio], RATE)) == script.steps == []


@pytest.mark.parametrize("gain", [1, 0.002])
def test_one_word_in_a_long_silence_is_transcribed_however_faint(engines, tiny, script, gain):
    script.forced = {1: TOKENS["im_end"]}
    audio = gain * np.pad(tiny.generate("No.", seed=1).audio, 5 * tiny.sample_rate)
    assert engines(3).transcribe((audio, tiny.sample_rate)).text


def test_bad_input_is_refused_and_frees_its_ticket(engine):
    for recording, language, message in [
        (tone(1), "hi", "does not understand Hindi"),
        (tone(1), 5, "language must be a str"),
        ("missing.wav", None, "cannot read missing.wav"),
        ((np.full(9, np.nan), RATE), None, "NaN"),
    ]:
        with pytest.raises(sonant.InputError, match=message):
            engine.transcribe(recording, language=language)
    assert not usage(engine).requests


def live_by_hand(engine, audio):
    """Upstream's protocol over the step API and the whole clip's rows, for two words a chunk."""
    backbone, words = engine.backbone(), []
    heard = model_of(engine).dialogue.hear(Recording(audio, RATE, "tone"), client_of(engine).encode)
    ids = [TOKENS["startoftext"], TOKENS["im_start"], *backbone.encode("system\nPerform live ASR.")]
    ids += [TOKENS["im_end"], *backbone.encode("\n"), TOKENS["im_start"]]
    ids += backbone.encode("assistant\n")
    for index, first in enumerate(range(0, len(heard), 12)):
        if index % 31 == 0:
            rows = list(backbone.embed(ids))
        rows += list(heard[first : first + 12])
        hidden, tokens = backbone.prefill([0] * len(rows), rows), []
        for _ in range(2):
            tokens.append(backbone.logits(hidden).argmax())
            hidden = backbone.step(backbone.embed(tokens[-1:])[0])
        rows += list(backbone.embed([*tokens, TOKENS["text_end"]]))
        words.append(backbone.decode(tokens))
    return "".join(words).strip()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("samples", [4000, 2 * 15360 + 240, 2 * 15360 + 241, 32 * RATE])
def test_live_follows_the_protocol_however_audio_arrives(engines, script, samples, device):
    engine, audio = engines(3, device), tone(32)[0][:samples]
    script.forced = {2: TOKENS["text_end"]}
    cuts = [0, *sorted(np.random.default_rng(samples).integers(0, samples, 9)), samples]
    fragments = engine.transcribe_live((audio[a:b] for a, b in pairwise(cuts)), RATE)
    assert "".join(fragments) == live_by_hand(engine, audio)


def test_live_answers_before_the_audio_ends_and_bounds_each_chunk(engines):
    source = iter(np.split(tone(1.5, 24000)[0], 15))
    fragments = engines(3).transcribe_live(source, 24000)
    assert len(next(fragments).split()) <= 48
    assert source.__length_hint__() == 5
    assert 48 < len(next(fragments).split()) <= 96


def test_live_streams_are_limited_and_given_back(engines, script):
    engine, script.forced = engines(3), {1: TOKENS["text_end"]}
    streams = [engine.transcribe_live([tone(1)[0]], RATE) for _ in range(26)]
    assert len(set(map(next, streams[:24]))) == 1
    with pytest.raises(sonant.OverloadedError, match="24 requests"):
        next(streams[24])
    for stream in streams[:24]:
        stream.close()
    assert list(streams[25])
    assert not usage(engine).requests


def test_live_needs_a_model_with_that_mode_and_real_chunks(engines):
    with pytest.raises(sonant.InputError, match="has no live mode"):
        engines(2).transcribe_live([], RATE)
    with pytest.raises(sonant.InputError, match="iterable of arrays"):
        engines(3).transcribe_live(tone(1)[0], RATE)
    with pytest.raises(sonant.InputError, match="cannot read a chunk of audio"):
        list(engines(3).transcribe_live([b"bytes"], RATE))
    assert list(engines(3).transcribe_live([], RATE)) == []
