import os
import struct
import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from sonant.audio.recordings import (
    MAX_CLIP_SECONDS,
    Recording,
    cut_at_pause,
    read_recording,
    read_voice_clip,
    split_at_pauses,
)
from sonant.audio.wav import read_wav
from sonant.errors import InputError, VoiceError
from tests.audio.clips import (
    DATA,
    RATE,
    ffmpeg_decode,
    ffmpeg_file,
    silence,
    speech,
    strongest_hertz,
    tone,
    wav_file,
)

PCM = np.round(tone() * 32768).astype("<i2").tobytes()
COMPRESSED = [
    ("flac", "flac", 96000, "7.1"),
    ("mp3", "libmp3lame", 44100, "stereo"),
    ("ipod", "aac", 44100, "stereo"),
    ("ipod", "alac", 48000, "mono"),
    ("adts", "aac", 16000, "mono"),
    ("ogg", "libopus", 48000, "mono"),
    ("ogg", "vorbis", 44100, "stereo"),
    ("webm", "libopus", 48000, "stereo"),
    ("aiff", "pcm_s16be", 22050, "stereo"),
    ("wav", "adpcm_ms", 8000, "mono"),
]


def read(source, max_seconds=60):
    return read_recording(source, name="clip", max_seconds=max_seconds)


def rms(audio):
    return np.sqrt(np.mean(audio**2))


@pytest.mark.parametrize("layout", ["mono", "stereo", "5.1"])
@pytest.mark.parametrize("rf64", ["never", "always"])
@pytest.mark.parametrize(
    ("codec", "error"),
    [
        ("u8", 1e-2),
        ("s16le", 1e-4),
        ("s24le", 1e-6),
        ("s32le", 1e-6),
        ("f32le", 1e-6),
        ("f64le", 1e-6),
        ("mulaw", 2e-2),
        ("alaw", 2e-2),
    ],
)
def test_wav_of_every_kind_is_read_without_ffmpeg(codec, error, rf64, layout, tmp_path):
    audio, path = tone(0.1, 44100), tmp_path / "clip.wav"
    path.write_bytes(ffmpeg_file(audio, 44100, "wav", f"pcm_{codec}", layout, rf64=rf64))
    with path.open("rb") as file:
        actual, rate = read_wav(file, 60)
    assert (rate, actual.dtype, actual.shape) == (44100, np.float32, audio.shape)
    np.testing.assert_allclose(actual, audio, atol=error)


@pytest.mark.parametrize("encoding", [6, 7])
def test_every_telephone_code_decodes_as_in_ffmpeg(encoding):
    data = wav_file(bytes(range(256)), encoding=encoding, bits=8)
    np.testing.assert_array_equal(read(data).audio, ffmpeg_decode(data)[0])


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(wav_file(PCM, size=0xFFFFFFFF), id="streamed"),
        pytest.param(wav_file(PCM + b"x", size=0x7FFFF000), id="streamed, half a sample over"),
        pytest.param(wav_file(PCM, size=0), id="sizes never filled in"),
        pytest.param(wav_file(PCM, size=len(PCM) + 44), id="header counted as data"),
        pytest.param(wav_file(PCM, before=b"LIST\3\0\0\0abc\0"), id="odd chunk"),
        pytest.param(wav_file(PCM, before=b"LIST\3\0\0\0abc"), id="odd chunk, no padding"),
        pytest.param(wav_file(PCM) + b"LIST\4\0\0\0INFO", id="tags at the end"),
    ],
)
def test_wav_as_programs_really_write_it(data):
    np.testing.assert_array_equal(read(data).audio, np.frombuffer(PCM, "<i2") / 32768)


@pytest.mark.parametrize(("container", "codec", "rate", "layout"), COMPRESSED)
def test_compressed_formats_whatever_the_suffix(container, codec, rate, layout, tmp_path):
    path = tmp_path / "clip.wav"
    path.write_bytes(ffmpeg_file(tone(1, rate), rate, container, codec, layout))
    recording = read(path)
    rate = min(rate, 48000)
    assert recording.rate == rate
    assert recording.seconds == pytest.approx(1, abs=0.1 if rate > 8000 else 0.3)
    assert strongest_hertz(recording.audio, rate) == pytest.approx(220, abs=2)
    assert rms(recording.audio[rate // 4 : 3 * rate // 4]) == pytest.approx(rms(tone()), rel=0.1)
    np.testing.assert_array_equal(read(path, 0.5).audio, recording.audio[: rate // 2])


def test_a_browser_recording_with_no_length():
    data = ffmpeg_file(tone(1, 48000), 48000, "webm", "libopus", live="1")
    assert read(data).seconds == pytest.approx(1, abs=0.03)


def test_tags_that_are_not_utf8():
    data = ffmpeg_file(tone(), RATE, "flac", "flac")
    assert b"A title" in data
    assert read(data.replace(b"A title", b"\xe9 title")).seconds == 1


def test_joined_files_that_change_rate_midway():
    first = ffmpeg_file(tone(1, 44100), 44100, "mp3", "libmp3lame", "stereo", write_xing="0")
    second = ffmpeg_file(tone(1, 32000), 32000, "mp3", "libmp3lame", write_xing="0")
    recording = read(first + second)
    assert recording.seconds == pytest.approx(2, abs=0.2)
    for half in np.array_split(recording.audio, 2):
        assert strongest_hertz(half, recording.rate) == pytest.approx(220, abs=2)


def test_nothing_is_decoded_past_the_limit():
    cut_short = wav_file(PCM, size=100 * len(PCM))
    assert read(cut_short, 0.25).seconds == 0.25
    assert read((np.append(tone(), np.nan), RATE), 0.25).seconds == 0.25
    assert read(ffmpeg_file(tone(9), RATE, "flac", "flac")[:-20000], 0.25).seconds == 0.25


def test_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=[wav_file(PCM)], daemon=True)
    writer.start()
    assert read(path).seconds == 1


@pytest.mark.parametrize(
    "array",
    [
        tone().astype(np.float64),
        tone().astype(np.float16),
        tone().tolist(),
        np.round(tone() * 32768).astype(">i2"),
        np.round(tone() * 32768).astype(int).tolist(),
        np.round(tone() * 2**31).astype(np.int32),
        np.round(tone() * 128 + 128).astype(np.uint8),
        np.stack([tone() * 2, tone() * 0]),
        np.stack([tone() * 2, tone() * 0], axis=1),
        tone()[None, None],
    ],
    ids=lambda array: f"{np.asarray(array).dtype}{np.shape(array)}",
)
def test_arrays(array):
    recording = read((array, np.int64(RATE)))
    assert (recording.audio.dtype, recording.rate) == (np.float32, RATE)
    np.testing.assert_allclose(recording.audio, tone(), atol=5e-3)


def test_a_recording_does_not_follow_the_callers_array():
    array = tone()
    recording = read((array, RATE))
    array[:] = 0
    np.testing.assert_array_equal(recording.audio, tone())


BAD_SOURCES = [
    (b"", "it is empty"),
    (b"This is a shopping list.\n" * 50, "not audio"),
    (wav_file(b""), "no audio"),
    (b"RIFF" + struct.pack("<I", 48) + wav_file(b"")[8:] + b"LIST\4\0\0\0INFO", "no audio"),
    (wav_file(PCM)[:30], "header is damaged"),
    (wav_file(PCM, channels=0), "header is damaged"),
    (wav_file(PCM)[:24044], "0.50 s of the 1.00 s"),
    (wav_file(PCM, rate=0), "sample rate"),
    (wav_file(struct.pack("<2f", 0, np.inf), encoding=3, bits=32), "NaN or infinite"),
    (ffmpeg_file(speech(), RATE, "flac", "flac")[:30000], "cut short"),
    (ffmpeg_file(speech(), RATE, "ipod", "aac")[:9000], "damaged"),
    ((np.array([0, np.nan]), RATE), "NaN or infinite"),
    ((np.zeros((2, 0)), RATE), "no audio"),
    ((tone() * 32768, RATE), "between -1 and 1"),
    ((np.zeros((3, 3, 100)), RATE), "shape"),
    ((np.zeros(9, complex), RATE), "real numbers"),
    (([[1, 2], [3]], RATE), "not an array"),
    ((tone(), 24), "sample rate"),
    ((tone(), float("nan")), "sample rate"),
    ((RATE, tone()), "in that order"),
    (tone(), "samples, rate"),
    (DATA / "missing.wav", "No such file"),
    (DATA, "Is a directory"),
    ("a\0b", "not a valid path"),
]


@pytest.mark.parametrize(("source", "cause"), BAD_SOURCES, ids=[cause for _, cause in BAD_SOURCES])
def test_bad_sources_are_refused_by_name(source, cause):
    with pytest.raises(InputError, match=f"^cannot read clip: .*{cause}"):
        read(source)


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile other.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_cannot_open_another_file(name, playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.mp3").write_bytes(ffmpeg_file(tone(), RATE, "mp3", "libmp3lame"))
    (tmp_path / name).write_text(playlist)
    for source in (name, playlist.encode()):
        with pytest.raises(InputError, match="not audio"):
            read(source)


@pytest.mark.parametrize(
    ("container", "codec", "rate", "layout"), [*COMPRESSED, ("wav", "pcm_s24le", 8000, "stereo")]
)
def test_damage_gives_audio_or_an_input_error(container, codec, rate, layout, capfd):
    original = np.frombuffer(ffmpeg_file(tone(0.2, rate), rate, container, codec, layout), "u1")
    random = np.random.default_rng(rate)
    for trial in range(30):
        data = original[: random.integers(200, original.size) if trial % 3 == 0 else None].copy()
        data[random.integers(0, 100 if trial % 2 else data.size, 4)] = random.integers(0, 256, 4)
        try:
            assert np.isfinite(read(data.tobytes()).audio).all()
        except InputError as error:
            assert str(error).startswith("cannot read clip: ")
    assert capfd.readouterr().err == ""


def test_digest_covers_all_but_the_name():
    base = Recording(tone(), RATE, "a", "Hi.", "en")
    changes = [{"audio": -tone()}, {"rate": 8000}, {"text": None}, {"language": "de"}, {}]
    assert len({replace(base, **change).digest() for change in changes}) == len(changes)
    assert replace(base, name="b").digest() == base.digest()


def test_a_voice_clip_keeps_its_audio_and_labels():
    clip = read_voice_clip(DATA / "lj.wav", text=" Hello. ", language="en")
    np.testing.assert_array_equal(clip.audio, speech())
    assert (clip.name, clip.text, clip.language) == (str(DATA / "lj.wav"), "Hello.", "en")
    assert read_voice_clip((speech() / 50, RATE)).seconds == clip.seconds


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (silence(5), "is silent"),
        (silence(5) + 0.3, "is silent"),
        (tone(5) / 1000, "is silent"),
        (np.concatenate([silence(2), tone(0.02), silence(2)]), "is silent"),
        (tone(0.2), "too short"),
        (tone() * np.nan, "NaN"),
    ],
)
def test_useless_voice_clips_are_refused_by_name(audio, cause):
    with pytest.raises(VoiceError, match=f"memo.*{cause}"):
        read_voice_clip((audio, RATE), name="memo")


def test_an_endless_voice_clip_is_cut_and_loses_its_transcript():
    clip = read_voice_clip((tone(MAX_CLIP_SECONDS + 5, 8000), 8000), text="Hum.")
    assert (clip.seconds, clip.text) == (MAX_CLIP_SECONDS, None)


def labelled(*parts):
    return Recording(np.concatenate(parts), RATE, "clip", "Words.", "en")


def test_a_short_recording_is_not_cut():
    recording = labelled(silence(1), speech())
    assert cut_at_pause(recording, recording.seconds) is recording


@pytest.mark.parametrize("noise", [0, 0.005])
def test_the_cut_skips_silence_and_falls_in_the_last_pause(noise):
    phrase = [tone(1.5), silence(0.04), tone(1.46), silence(0.5)]
    recording = labelled(silence(20), *phrase * 5)
    hiss = np.random.default_rng(0).normal(0, noise, recording.audio.size).astype(np.float32)
    cut = cut_at_pause(replace(recording, audio=recording.audio + hiss), 9.5)
    loud = np.flatnonzero(np.abs(cut.audio) > 0.1) / RATE
    assert 0.05 < loud[0] < 0.3
    assert loud[-1] - loud[0] == pytest.approx(6.5, abs=0.01)
    assert 0.05 < cut.seconds - loud[-1] < 0.3
    assert (cut.text, cut.language) == (None, "en")


def test_speech_is_cut_where_it_is_quiet():
    recording = labelled(*[speech("john"), speech()] * 4)
    for limit in (6, 10, 15):
        cut = cut_at_pause(recording, limit)
        assert limit / 2 < cut.seconds <= limit
        assert rms(cut.audio[-RATE // 20 :]) < rms(recording.audio) / 10


def test_cutting_only_silence_keeps_the_transcript():
    cut = cut_at_pause(labelled(silence(10), speech(), silence(10)), 5)
    assert cut.text == "Words."
    assert np.sum(cut.audio**2) == pytest.approx(np.sum(speech() ** 2), rel=1e-4)


@pytest.mark.parametrize("audio", [tone(8), silence(8)])
@pytest.mark.parametrize("limit", [0.1, 3])
def test_with_no_pause_the_cut_is_at_the_limit(audio, limit):
    assert cut_at_pause(labelled(audio), limit).seconds == pytest.approx(limit, abs=0.021)


@pytest.mark.parametrize("container, codec", [("flac", "flac"), ("wav", "pcm_s16le")])
@pytest.mark.parametrize("rate, kept", [(384_000, 48_000), (88_200, 44_100), (50_001, 48_000)])
def test_a_high_rate_is_brought_down_while_it_is_decoded(container, codec, rate, kept):
    data = ffmpeg_file(tone(6, rate), rate, container, codec, "mono")
    recording = read(data)
    assert (recording.rate, recording.seconds) == (kept, pytest.approx(6, abs=0.01))
    assert strongest_hertz(recording.audio, kept) == pytest.approx(220, abs=1)
    assert read(data, 2).seconds == pytest.approx(2, abs=0.001)


def test_memory_follows_the_kept_rate():
    data = ffmpeg_file(np.zeros(20 * 384_000, np.float32), 384_000, "flac", "flac", "mono")
    tracemalloc.start()
    read(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 4 * 20 * 48_000


def test_a_split_loses_nothing_and_falls_in_pauses():
    whole = labelled(tone(3), silence(0.5), tone(3), silence(0.5), tone(2))
    pieces = split_at_pauses(whole, 5)
    np.testing.assert_array_equal(np.concatenate([piece.audio for piece in pieces]), whole.audio)
    assert [piece.seconds for piece in pieces] == pytest.approx([3.4, 3.5, 2.1], abs=0.05)


@pytest.mark.parametrize("seconds", [5.001, 5.5, 10.3])
def test_a_split_with_no_pause_leaves_no_scrap(seconds):
    lengths = [piece.seconds for piece in split_at_pauses(labelled(tone(seconds)), 5)]
    assert 1 <= min(lengths) <= max(lengths) <= 5
