import os
import shutil
import sys
import time
from types import SimpleNamespace
from unittest.mock import Mock, call

import pytest

from sonant.audio.encoding import encode
from sonant.audio.playback import play
from sonant.errors import InputError
from tests.audio.clips import RATE, tone

CAT = shutil.which("cat")
CHUNKS = [tone(0.1), tone(0.1, hertz=300)]
PCM = [encode(chunk, RATE, "pcm") for chunk in CHUNKS]


class PortAudioError(Exception):
    pass


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a stand-in player on an otherwise empty PATH, and returns the file of what it heard."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "sounddevice", None)

    def install(name, before="", source=""):
        script = f'#!/bin/sh\n{before}\necho "$@" > "$0.args"\nexec {CAT} {source} > "$0.heard"\n'
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
        return tmp_path / f"{name}.heard"

    return install


def install_sounddevice(monkeypatch, opener):
    module = SimpleNamespace(RawOutputStream=opener, PortAudioError=PortAudioError)
    monkeypatch.setitem(sys.modules, "sounddevice", module)


@pytest.mark.parametrize("name", ["pw-play", "paplay", "aplay", "ffplay"])
def test_a_player_hears_each_chunk_as_it_is_made(name, install):
    heard = install(name)

    def chunks():
        yield CHUNKS[0]
        deadline = time.monotonic() + 10
        while heard.read_bytes() != PCM[0]:
            assert time.monotonic() < deadline
            time.sleep(0.005)
        yield CHUNKS[1]

    play(chunks(), RATE)
    assert heard.read_bytes() == b"".join(PCM)
    assert str(RATE) in heard.with_suffix(".args").read_text()


def test_afplay_gets_a_file(install):
    heard = install("afplay", source='"$1"')
    play(CHUNKS[:1], RATE)
    assert heard.read_bytes() == encode(CHUNKS[0], RATE, "wav")


def test_what_is_installed_but_cannot_play_is_passed_over(install, monkeypatch):
    install_sounddevice(monkeypatch, Mock(side_effect=PortAudioError("no device")))
    install("pw-play", before="exit 1")
    heard = install("aplay")
    play(CHUNKS, RATE)
    assert heard.read_bytes() == b"".join(PCM)


def test_with_nothing_to_play_on_no_chunk_is_pulled(install):
    chunks = iter(CHUNKS)
    with pytest.raises(InputError, match=r"no player found.*-o FILE"):
        play(chunks, RATE)
    install("paplay", before="echo Connection refused >&2; exit 1")
    with pytest.raises(InputError, match=r"paplay: Connection refused.*-o FILE"):
        play(chunks, RATE)
    assert len(list(chunks)) == 2


def test_a_player_that_dies_midway_is_reported(install):
    install("aplay", before='if [ -e "$0.heard" ]; then echo unplugged >&2; exit 1; fi')
    with pytest.raises(InputError, match="aplay: unplugged"):
        play([tone()] * 100, RATE)


def test_an_interruption_ends_the_player(install):
    pids = install("aplay", before='echo $$ >> "$0.pids"').with_suffix(".pids")

    def chunks():
        yield tone(10)  # More than a pipe holds, so the player has started by the next line.
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play(chunks(), RATE)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pids.read_text().split()[1]), 0)


def test_sounddevice_comes_first_and_plays_to_the_end(install, monkeypatch):
    heard, opener = install("aplay"), Mock()
    install_sounddevice(monkeypatch, opener)
    play(CHUNKS, RATE)
    opener.assert_called_once_with(samplerate=RATE, channels=1, dtype="int16")
    expected = [call.start(), *map(call.write, PCM), call.stop(), call.close()]
    assert opener.return_value.mock_calls == expected
    assert not heard.exists()
