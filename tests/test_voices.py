import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import wavfile

from sonant import voices
from sonant.cli.voices import voices as command
from sonant.errors import VoiceError
from sonant.storage import voices_dir
from sonant.voices import StoredVoice
from tests.audio.clips import DATA, RATE, ffmpeg_file, silence, speech, tone

LJ, JOHN = DATA / "lj.wav", DATA / "john.wav"
SAID = "This is how I sound when I read aloud."
# Written by the first release. Never regenerate it: every later release must open it.
VERSION_1 = Path(__file__).parent / "audio" / "version-1.voice"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SONANT_HOME", str(tmp_path / "home"))


def plant(file_name, data):
    voices_dir().mkdir(parents=True, exist_ok=True)
    (voices_dir() / file_name).write_bytes(data)


def altered(members=None, **fields):
    """The version 1 file with other fields or members, zipped as a desktop would."""
    with zipfile.ZipFile(VERSION_1) as original:
        contents = {name: original.read(name) for name in original.namelist()}
    contents["voice.json"] = json.dumps(json.loads(contents["voice.json"]) | fields)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (contents | (members or {})).items():
            if data is not None:
                archive.writestr(name, data)
    return file.getvalue()


def names():
    return [voice.name for voice in voices.list()]


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def test_add_find_list_and_remove():
    assert (voices.list(), voices.find("Linda")) == ([], None)
    added = voices.add("Linda", LJ, text=SAID, language="en")
    assert voices.list() == [added] == [StoredVoice("Linda", 2.32, SAID, "en")]
    found = voices.find("Linda")
    np.testing.assert_array_equal(found.audio, speech())
    assert (found.rate, found.text, found.language) == (RATE, SAID, "en")
    voices.remove("Linda")
    assert (voices.list(), voices.find("Linda")) == ([], None)
    with pytest.raises(VoiceError, match="no stored voice named 'Linda'"):
        voices.remove("Linda")


def test_the_file_is_as_documented():
    voices.add("Hum", (tone(1, 44100), 44100))
    with zipfile.ZipFile(voices_dir() / "hum.voice") as archive:
        description = json.loads(archive.read("voice.json"))
        rate, audio = wavfile.read(io.BytesIO(archive.read("recording.wav")))
    assert description == {
        "version": 1,
        "name": "Hum",
        "seconds": 1,
        "text": None,
        "language": None,
    }
    assert (rate, audio.tobytes()) == (44100, tone(1, 44100).tobytes())


def test_an_unknown_language_is_kept_with_a_warning(caplog):
    assert voices.add("Worf", LJ, language="klingon").language == "klingon"
    assert "unknown language 'klingon'" in caplog.text


def test_a_version_1_file_opens():
    plant("zoë.voice", VERSION_1.read_bytes())
    assert voices.list() == [StoredVoice("Zoë", 0.6, "Ça va ?", "fr")]
    found = voices.find("Zoë")
    assert (found.rate, found.text, found.language) == (4000, "Ça va ?", "fr")
    np.testing.assert_allclose(found.audio, tone(0.6, 4000), atol=1e-6)


def test_unknown_fields_are_ignored_and_renaming_the_file_renames_the_voice(caplog):
    plant("mine.voice", altered({"notes.txt": "hi"}, colour="blue"))
    plant("Capital.voice", altered())
    assert names() == ["mine"]
    assert "Capital.voice" in caplog.text
    assert voices.find("mine").text == "Ça va ?"


def test_replacing_is_explicit_and_a_failure_keeps_the_old_voice():
    voices.add("me", LJ)
    with pytest.raises(VoiceError, match=r"already exists.*--replace"):
        voices.add("ME", JOHN)
    with pytest.raises(VoiceError, match="silent"):
        voices.add("me", (silence(3), RATE), replace=True)
    np.testing.assert_array_equal(voices.find("me").audio, speech())
    voices.add("me", (-speech(), RATE), replace=True)
    np.testing.assert_array_equal(voices.find("me").audio, -speech())
    assert [path.name for path in voices_dir().iterdir()] == ["me.voice"]


def test_of_many_adding_one_name_at_once_one_wins():
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(voices.add, "me", LJ, text=str(number)) for number in range(8)]
    (winner,) = [attempt.result() for attempt in tries if not attempt.exception()]
    assert voices.list() == [winner]


@pytest.mark.parametrize(
    ("name", "other_spelling"),
    [("Anna B", "aNNA b"), ("Zoë", "ZOE\u0308"), ("Strauß", "strauss"), ("प्रिया", " प्रिया ")],
)
def test_names_ignore_case_and_unicode_form(name, other_spelling):
    voices.add(name, LJ)
    assert voices.find(other_spelling) is voices.find(name) is not None
    assert names() == [name]
    voices.remove(other_spelling)
    assert names() == []


PATHS = ["..", "../up", "a/b", "a\\b", "a／b", "℀", "me.wav"]
NOT_NAMES = ["", " ", "-v", "a\n", "a\0", "\ud800", "x" * 65, "𠀀" * 64, None]


@pytest.mark.parametrize("name", PATHS + NOT_NAMES, ids=lambda name: ascii(name)[:12])
def test_a_name_cannot_choose_a_path(name, tmp_path):
    voices_dir().mkdir(parents=True)
    (outside := voices_dir().parent / "up.voice").write_bytes(VERSION_1.read_bytes())
    with pytest.raises(VoiceError, match="cannot name a voice"):
        voices.add(name, LJ, replace=True)
    with pytest.raises(VoiceError, match="no stored voice"):
        voices.remove(name)
    assert voices.find(name) is None
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [outside]


@pytest.mark.parametrize("label", [{"text": "a" * 20001}, {"text": "\udce9"}, {"language": 5}])
def test_unusable_labels(label):
    with pytest.raises(VoiceError, match=r"transcript|language"):
        voices.add("me", LJ, **label)


def test_a_long_recording_is_cut_and_the_user_told(caplog):
    added = voices.add("long", (np.tile(speech(), 20), RATE))
    assert 25 < added.seconds == voices.find("long").seconds <= 30
    assert f"{added.seconds:.1f} s of it was stored" in caplog.text


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("Just these five words here.", False),
        ("One more word to say. " * 86, False),
        ("这是我大声朗读时的声音。" * 30, False),
        (f"{SAID} " * 5, True),
        ("这是我大声朗读时的声音。" * 4, True),
        ("Call 0207 946 0123 on 12/03/2024, or 0161 496 0000.", True),
    ],
)
def test_a_transcript_that_cannot_fit_gets_a_warning(caplog, text, fits):
    voices.add("me", (np.tile(speech(), 5), RATE), text=text)
    assert ["the transcript takes" in line for line in caplog.messages] == [True] * (not fits)


def test_long_pauses_do_not_count_against_a_transcript(caplog):
    voices.add("me", (np.concatenate([silence(9), speech(), silence(9)]), RATE), text=SAID)
    assert not caplog.messages


def test_a_recording_named_in_a_request_gets_the_same_warnings(tiny, tmp_path, caplog):
    wavfile.write(path := tmp_path / "faint.wav", RATE, speech() / 30)
    tiny.generate("Hi.", voice=path, ref_text=SAID * 9, max_frames=1)
    assert "faint.wav is very quiet" in caplog.text
    assert "the transcript takes" in caplog.text


@pytest.mark.parametrize(
    ("name", "family"), [("alba", "pocket-tts"), ("Vivian", "qwen3-tts"), ("UK-Male", "lfm3-audio")]
)
def test_a_name_that_hides_a_preset_gets_a_warning(caplog, name, family):
    voices.add(name, LJ)
    (warning,) = caplog.messages
    assert "hides the preset" in warning
    assert family in warning


@pytest.mark.parametrize(("gain", "click", "quiet"), [(0.03, 0, 1), (0.03, 1, 1), (0.2, 0, 0)])
def test_a_very_quiet_recording_is_kept_with_a_warning(caplog, gain, click, quiet):
    audio = np.concatenate([speech() * gain, silence(5)])
    audio[100] = click
    voices.add("me", (audio, RATE))
    assert ["very quiet" in line for line in caplog.messages] == [True] * quiet
    np.testing.assert_array_equal(voices.find("me").audio, audio)


def cut_off(name="lj", noise=0.0):
    """A sentence, a pause, and another up to its first loud moment."""
    sentence = speech(name)
    start = sentence[: np.argmax(np.abs(sentence) > 0.15) + RATE // 20]
    audio = np.concatenate([sentence, silence(0.4), start])
    return audio + np.random.default_rng(0).normal(0, noise, len(audio)).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "noise", "format"), [("lj", 0, None), ("john", 0.003, None), ("lj", 0, "adts")]
)
def test_a_recording_that_stops_mid_word_is_cut_back_to_a_pause(caplog, name, noise, format):
    audio = cut_off(name, noise)
    added = voices.add("me", ffmpeg_file(audio, RATE, format, "aac") if format else (audio, RATE))
    assert len(speech(name)) / RATE <= added.seconds < len(audio) / RATE - 0.05
    assert np.abs(voices.find("me").audio[-RATE // 10 :]).max() < 0.02
    assert "stops mid-word" in caplog.text


@pytest.mark.parametrize(
    ("audio", "text"), [(cut_off(), f"{SAID} This"), (np.append(silence(4), tone()), None)]
)
def test_no_cut_is_made_that_would_lose_the_transcript_or_the_speech(caplog, audio, text):
    assert voices.add("me", (audio, RATE), text=text).text == text
    np.testing.assert_array_equal(voices.find("me").audio, audio)
    assert "stops mid-word" in caplog.text


@pytest.mark.parametrize("form", ["array", "unequal", "u8", "wav", "mp3"])
def test_stereo_channels_that_cancel_are_used(form):
    stereo = np.stack([speech(), -speech()], 1)
    if form == "mp3":
        source = ffmpeg_file(stereo, RATE, "mp3", "libmp3lame", "stereo")
    elif form in ("u8", "wav"):
        samples = stereo if form == "wav" else np.rint(128 + 127 * stereo).astype(np.uint8)
        wavfile.write(file := io.BytesIO(), RATE, samples)
        source = file.getvalue()
    else:
        source = stereo * [1, 0.9 if form == "unequal" else 1], RATE
    voices.add("me", source)
    error = voices.find("me").audio[: len(stereo)] - speech()
    assert error.std() < 0.3 * speech().std()


@pytest.mark.parametrize("right", [0, -0.5, 1])
def test_other_stereo_is_averaged(right):
    voices.add("me", (np.stack([speech(), right * speech()]), RATE))
    np.testing.assert_allclose(voices.find("me").audio, speech() * (1 + right) / 2, atol=1e-7)


def test_a_long_recording_with_a_transcript_is_kept_whole(caplog):
    voices.add("long", (np.tile(speech(), 20), RATE), text=SAID * 20)
    assert (voices.find("long").seconds, voices.find("long").text) == (46.4, SAID * 20)
    assert "stored whole" in caplog.text
    with pytest.raises(VoiceError, match="too long to keep with its transcript"):
        voices.add("endless", (tone(200, 4000), 4000), text="Hum.")


DAMAGED = {
    "empty": b"",
    "cut short": VERSION_1.read_bytes()[:5000],
    "no description": altered({"voice.json": None}),
    "not JSON": altered({"voice.json": "{"}),
    "deep JSON": altered({"voice.json": "[" * 100_000}),
    "huge description": altered(text="a" * 2_000_000),
    "wrong type": altered(text=5),
    "no version": altered(version=None),
    "no recording": altered({"recording.wav": None}),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_voice_is_named_and_hides_no_other(damage, caplog):
    voices.add("good", LJ)
    plant("bad.voice", DAMAGED[damage])
    plant("._good.voice", b"macOS leaves these on shared drives")
    assert names() == ["good"]
    assert ["'bad' is damaged" in message for message in caplog.messages] == [True]
    with pytest.raises(VoiceError, match="'bad' is damaged"):
        voices.find("bad")
    voices.remove("bad")
    assert voices.find("bad") is None


def test_a_changed_byte_never_gives_a_changed_voice():
    original = VERSION_1.read_bytes()
    plant("zoë.voice", original)
    expected = voices.find("zoë").digest()
    for index in [*range(0, 250, 3), 5000, *range(len(original) - 140, len(original))]:
        data = bytearray(original)
        data[index] ^= 0x41
        plant(f"v{index}.voice", data)
        try:
            assert voices.find(f"v{index}").digest() == expected
        except VoiceError as error:
            assert "is damaged" in str(error)


def test_a_newer_format_asks_for_an_upgrade():
    plant("future.voice", altered({"voice.json": '{"version": 2}'}))
    with pytest.raises(VoiceError, match=r"'future' has format version 2.*upgrade"):
        voices.find("future")


def test_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "home").touch()
    assert voices.find("me") is None
    with pytest.raises(VoiceError, match="SONANT_HOME"):
        voices.add("me", LJ)


def test_the_cache_keeps_the_recently_used_within_its_size(monkeypatch):
    monkeypatch.setattr(voices.cache, "_MAX_BYTES", 2 * speech().nbytes)
    for name in "abc":
        voices.add(name, LJ)
    a, b = voices.find("a"), voices.find("b")
    assert voices.find("a") is a
    voices.find("c")
    assert voices.find("a") is a
    assert voices.find("b") is not b
    assert not a.audio.flags.writeable


def test_the_longest_name_in_the_widest_letters_can_be_stored():
    name = "\U00020000" * 60
    voices.add(name, LJ)
    assert [voice.name for voice in voices.list()] == [name]


def test_the_commands(tmp_path):
    assert "No stored voices" in run().stdout
    (memo := tmp_path / "memo.m4a").write_bytes(ffmpeg_file(speech("john"), RATE, "ipod", "alac"))
    assert "sonant say -v 'Uncle John'" in run("add", "Uncle John", memo).stdout
    run("add", "linda", JOHN)
    run("add", "linda", LJ, "--text", SAID, "-l", "en", "--replace")
    assert run().stdout == run("list").stdout
    assert run().stdout.splitlines() == [
        "NAME        LENGTH  LANGUAGE  TRANSCRIPT",
        f"linda       2.3 s   en        {SAID}",
        "Uncle John  2.9 s   -         -",
    ]
    assert "sonant models MODEL" in run().stderr
    run("remove", "uncle john")
    expected = [{"name": "linda", "seconds": 2.32, "text": SAID, "language": "en"}]
    assert json.loads(run("--json").output) == json.loads(run("list", "--json").output) == expected


def test_the_table_shows_a_transcript_as_one_short_harmless_line():
    voices.add("me", LJ, text="One.\nTwo \x1b]0;title\x07 " + "word " * 50)
    _, row = run().stdout.splitlines()
    assert row.isprintable()
    assert len(row) < 80
