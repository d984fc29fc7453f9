import gc
import io
import os
import resource
import subprocess
import sys
import tracemalloc
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
from scipy.signal import correlate, resample_poly

from sonant.audio.encoding import FORMATS, Encoder, encode, format_for, write_audio
from sonant.audio.formats import Tags
from sonant.errors import InputError
from tests.audio.clips import DATA, RATE, ffmpeg_decode, random_chunks, speech, tone
from tests.support.measures import decibels

HEADERLESS = {"pcm": "s16le", "f32": "f32le", "mulaw": "mulaw", "alaw": "alaw"}
DECIBELS = {"wav": 60, "pcm": 60, "f32": 100, "flac": 60, "mulaw": 30, "alaw": 30}
LOSSY_DECIBELS = 12


def decode(data, format, rate):
    if format in HEADERLESS:
        return ffmpeg_decode(data, format=HEADERLESS[format], options={"sample_rate": str(rate)})
    return ffmpeg_decode(data)


def streamed(chunks, format, output_rate=None):
    encoder = Encoder(format, RATE, output_rate)
    return b"".join([*map(encoder.encode, chunks), encoder.finish()])


def untouchable():
    pytest.fail("a chunk was pulled")
    yield


def python(code, **arguments):
    return subprocess.run([sys.executable, "-c", code], check=True, **arguments)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("output_rate", [8000, 24000, 48000])
@pytest.mark.parametrize("whole", [True, False])
def test_every_format_holds_the_speech(format, output_rate, whole):
    audio = speech()[:RATE]
    if whole:
        data = encode(audio, RATE, format, output_rate)
    else:
        data = streamed(random_chunks(audio, 0), format, output_rate)
    actual, rate, _ = decode(data, format, output_rate)
    assert rate == (48000 if format in ("opus", "ogg") else output_rate)
    expected = resample_poly(resample_poly(audio, output_rate, RATE), rate, output_rate)
    delay = max(0, correlate(actual, expected).argmax() - expected.size + 1)
    assert actual.size - expected.size < (2400 if format in ("mp3", "aac", "m4a") else 1)
    heard = actual[delay : delay + expected.size]
    assert decibels(heard, expected) > DECIBELS.get(format, LOSSY_DECIBELS)


@pytest.mark.parametrize("format", FORMATS)
def test_bytes_do_not_depend_on_chunking(format, tmp_path):
    audio = speech()[:RATE]
    assert streamed(random_chunks(audio, 1), format, 16000) == streamed([audio], format, 16000)
    path = tmp_path / f"speech{FORMATS[format].suffixes[0]}"
    write_audio(path, random_chunks(audio, 2), RATE)
    assert path.read_bytes() == encode(audio, RATE, format)


@pytest.mark.parametrize("format", FORMATS)
def test_a_stream_holds_little_back(format):
    encoder = Encoder(format, RATE)
    sent = b"".join(encoder.encode(chunk) for chunk in np.split(speech()[: 1920 * 5], 5))
    audio, rate, _ = decode(sent, format, RATE)
    assert audio.size / rate > 0.4 - (0.15 if format in ("mp3", "aac", "m4a") else 0.05)


def test_dropping_unfinished_streams_is_harmless(capfd):
    for format in FORMATS:
        Encoder(format, RATE).encode(tone(0.3))
    gc.collect()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "opus", "m4a"])
def test_whole_files_state_their_length(format):
    stated = ffmpeg_decode(encode(tone(2), RATE, format))[2]
    assert stated == pytest.approx(2, abs=0.001 if format in ("wav", "flac") else 0.07)


def test_wav_headers():
    assert encode(speech(), RATE, "wav") == (DATA / "lj.wav").read_bytes()
    header = streamed([], "wav")
    assert (len(header), header[4:8], header[40:]) == (44, b"\xff" * 4, b"\xff" * 4)
    with wave.open(io.BytesIO(encode(tone(0), RATE, "wav"))) as empty:
        assert empty.getnframes() == 0


def test_loud_samples_clip_and_do_not_wrap():
    data = encode(np.array([-9, -1, 0, 1, 9], np.float32), RATE, "pcm")
    assert np.frombuffer(data, "<i2").tolist() == [-32768, -32768, 0, 32767, 32767]


def test_telephone_silence_is_the_standard_byte():
    quiet = np.zeros(2, np.float32)
    assert (encode(quiet, 8000, "mulaw"), encode(quiet, 8000, "alaw")) == (b"\xff\xff", b"\xd5\xd5")


@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac"])
def test_every_promised_rate_works(format):
    for rate in FORMATS[format].rates or (4000, 12345, 384000):
        audio, decoded_rate, _ = ffmpeg_decode(streamed([tone(0.3)], format, rate))
        assert audio.size / decoded_rate == pytest.approx(0.3, abs=2400 / rate)


@pytest.mark.parametrize(
    ("format", "rate", "message"),
    [
        ("opus", 44100, "opus cannot hold.*48000"),
        ("mp3", 96000, "mp3 cannot hold.*44100"),
        ("aac", 12345, "aac cannot hold"),
        ("wav", 0, "sample rate"),
        ("pcm", 10**400, "sample rate"),
        ("wav", 8000.5, "sample rate"),
        ("wma", None, "unknown audio format 'wma'.*mp3"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_impossible_settings_fail_at_once(format, rate, message):
    with pytest.raises(InputError, match=message):
        Encoder(format, RATE, rate)


def test_suffixes():
    assert [format_for(name) for name in ("a.b.MP3", Path("a.ulaw"))] == ["mp3", "mulaw"]
    with pytest.raises(InputError, match=r"notes\.txt.*\.wav.*\.mp3"):
        format_for("notes.txt")


def test_a_format_may_be_named_as_its_suffixes_are():
    audio = np.zeros(100, np.float32)
    assert encode(audio, RATE, ".WAV") == encode(audio, RATE, "wave") == encode(audio, RATE, "wav")


def test_what_is_no_files_path_is_refused(tmp_path):
    for path, advice in (io.BytesIO(), "use encode"), (f"{tmp_path}/new/", "add a file name"):
        with pytest.raises(InputError, match=advice):
            write_audio(path, untouchable(), RATE)


@pytest.mark.parametrize("suffix", ["m4b", "mp3", "opus"])
def test_chapters_keep_long_titles_in_any_script(suffix, tmp_path):
    chapters, path = [("अध्याय " * 9 + "1", 0, 0.6), ("A=b;\\", 0.6, 1)], tmp_path / f"a.{suffix}"
    write_audio(path, [np.zeros(RATE, np.float32)], RATE, tags=Tags({"title": "Zoë"}, chapters))
    with av.open(path) as file:
        found = [(c["metadata"]["title"], c["start"] * c["time_base"]) for c in file.chapters()]
        assert (file.metadata | file.streams.audio[0].metadata)["title"] == "Zoë"
    assert found == [(title, pytest.approx(start_s)) for title, start_s, _ in chapters]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/a.wav", "folder does not exist"),
        ("file/a.wav", "Not a directory"),
        ("a.txt", "audio format"),
        ("a" * 300 + ".wav", "too long"),
        ("", "is a folder"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_path_fails_before_any_audio_is_made(name, cause, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        write_audio(tmp_path / name, untouchable(), RATE)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("suffix", [".wav", ".m4a"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, FileNotFoundError])
def test_a_failure_leaves_the_old_file(suffix, failure, tmp_path):
    path = tmp_path / f"old{suffix}"
    path.write_bytes(b"old")

    def chunks():
        yield tone()
        assert path.read_bytes() == b"old"
        raise failure

    with pytest.raises(failure):
        write_audio(path, chunks(), RATE)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("format", ["wav", "mp3"])
def test_a_full_disk_is_named(format, capfd):
    with pytest.raises(InputError, match="No space left"):
        write_audio("/dev/full", [tone(3)], RATE, format)
    assert capfd.readouterr().err == ""


def test_a_link_and_its_targets_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link.wav"
    target.touch(0o600)
    link.symlink_to(target)
    write_audio(link, [tone()], RATE)
    assert link.is_symlink()
    assert target.read_bytes() == encode(tone(), RATE, "wav")
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "format"), [("pipe", "wav"), ("pipe.m4a", "m4a")])
def test_a_named_pipe_gets_a_stream(name, format, tmp_path):
    os.mkfifo(path := tmp_path / name)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(path.read_bytes)
        write_audio(path, [tone()], RATE)
    assert path.is_fifo()
    assert received.result() == streamed([tone()], format)


def test_standard_output_piped_redirected_and_appended(tmp_path):
    code = (
        "import numpy; from sonant.audio.encoding import write_audio;"
        "write_audio('/dev/stdout', [numpy.zeros(99, 'f4')], 24000)"
    )
    audio, path = np.zeros(99, np.float32), tmp_path / "out"
    assert python(code, capture_output=True).stdout == streamed([audio], "wav")
    for mode in ("wb", "ab"):
        with path.open(mode) as file:
            python(code, stdout=file)
    assert path.read_bytes() == encode(audio, RATE, "wav") + streamed([audio], "wav")


@pytest.mark.parametrize("name", ["long.wav", "long.flac"])
def test_memory_is_flat(name, tmp_path):
    second = tone()
    tracemalloc.start()
    write_audio(tmp_path / name, (second for _ in range(100)), RATE, output_rate=16000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * second.nbytes


def test_without_pyav_only_compressed_formats_are_missing():
    code = f"""
import sys
sys.modules["av"] = sys.modules["scipy"] = None
from sonant.audio.encoding import encode
from sonant.audio.recordings import read_voice_clip
audio = read_voice_clip({str(DATA / "lj.wav")!r}).audio
for format in ("wav", "pcm", "f32", "mulaw", "alaw", "mp3"):
    try:
        print(len(encode(audio, 24000, format, 8000)) > 0)
    except ValueError as error:
        print(error)
"""
    *plain, mp3 = python(code, capture_output=True, text=True).stdout.splitlines()
    assert plain == ["True"] * 5
    assert "pip install av" in mp3


@pytest.mark.parametrize("suffix", ["mp3", "m4a", "opus", "flac", "wav"])
@pytest.mark.parametrize("room", [0, 5000, 40_000])
def test_a_full_disk_gets_a_message_and_nothing_else(tmp_path, capfd, suffix, room):
    limits, audio = resource.getrlimit(resource.RLIMIT_FSIZE), np.tile(speech(), 4)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write .*: File too large"):
            write_audio(tmp_path / f"a.{suffix}", [audio], RATE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not capfd.readouterr().err
    assert not list(tmp_path.iterdir())
