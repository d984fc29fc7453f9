"""Plays audio as it is made, through whatever this machine has."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from sonant.arrays import Floats
from sonant.audio.encoding import write_audio
from sonant.audio.samples import to_int16
from sonant.errors import InputError

# Each reads 16-bit mono samples from its standard input.
_PLAYERS = (
    "pw-play --raw --format=s16 --channels=1 --rate={rate} -",
    "pw-play --format=s16 --channels=1 --rate={rate} -",  # Older versions have no --raw.
    "paplay --raw --format=s16le --channels=1 --rate={rate}",
    "aplay -q -t raw -f S16_LE -c 1 -r {rate}",
    "ffplay -nodisp -autoexit -loglevel error -f s16le -sample_rate {rate} -i -",
)
_TRIAL_SILENCE = bytes(512)
_TRIAL_TIMEOUT_S = 5
_WAY_OUT = "save the audio with -o FILE instead"


def play(chunks: Iterable[Floats], rate: int) -> None:
    """Returns when all has been heard. If nothing can play, raises before pulling a chunk."""
    _open_player(rate)[1](chunks)


def try_player(rate: int) -> str:
    """Plays a moment of silence, and gives the name of the player that did it."""
    name, play_chunks = _open_player(rate)
    play_chunks([np.zeros(len(_TRIAL_SILENCE), np.float32)])
    return name


def _open_player(rate: int) -> tuple[str, Callable[[Iterable[Floats]], None]]:
    failures: list[str] = []
    if (stream := _open_sounddevice(rate, failures)) is not None:
        return "sounddevice", partial(_play_on_device, stream)
    if command := _find_player(rate, failures):
        return command[0], partial(_play_through, command)
    if shutil.which("afplay"):
        return "afplay", partial(_play_from_file, rate=rate)
    cause = "; ".join(failures) or "no player found: `pip install sounddevice` adds one"
    raise InputError(f"cannot play audio here ({cause}); {_WAY_OUT}")


def _open_sounddevice(rate: int, failures: list[str]) -> Any:
    try:
        import sounddevice
    except ImportError:
        return None
    except OSError as error:  # Installed, but the system has no PortAudio.
        failures.append(f"sounddevice: {error}")
        return None
    try:
        return sounddevice.RawOutputStream(samplerate=rate, channels=1, dtype="int16")
    except sounddevice.PortAudioError as error:
        failures.append(f"sounddevice: {error}")
        return None


def _play_on_device(stream: Any, chunks: Iterable[Floats]) -> None:
    import sounddevice

    try:
        stream.start()
        for chunk in chunks:
            stream.write(to_int16(chunk).tobytes())
        stream.stop()  # Waits for the end to be heard, where `close` discards it.
    except sounddevice.PortAudioError as error:
        raise InputError(f"playback failed (sounddevice: {error}); {_WAY_OUT}") from None
    finally:
        stream.close()


def _find_player(rate: int, failures: list[str]) -> list[str] | None:
    """The first that can play a moment of silence: many are installed with no sound server."""
    for template in _PLAYERS:
        command = template.format(rate=rate).split()
        if not shutil.which(command[0]):
            continue
        try:
            trial = subprocess.run(
                command, input=_TRIAL_SILENCE, capture_output=True, timeout=_TRIAL_TIMEOUT_S
            )
        except (OSError, subprocess.TimeoutExpired):
            failures.append(f"{command[0]}: no answer")
            continue
        if trial.returncode == 0:
            return command
        failures.append(_complaint(command[0], trial.returncode, trial.stderr))
    return None


def _play_through(command: list[str], chunks: Iterable[Floats]) -> None:
    # A file, since a pipe that nobody reads would fill and stall the player.
    with tempfile.TemporaryFile() as log:
        player = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert player.stdin
        try:
            _feed(player.stdin, chunks)
            status = player.wait()
        finally:
            player.kill()
            player.wait()
            with suppress(BrokenPipeError):
                player.stdin.close()
        log.seek(0)
        _check_status(command[0], status, log.read())


def _feed(pipe: IO[bytes], chunks: Iterable[Floats]) -> None:
    with suppress(BrokenPipeError):  # The player's exit status says why.
        for chunk in chunks:
            pipe.write(to_int16(chunk).tobytes())
            pipe.flush()
        pipe.close()


def _play_from_file(chunks: Iterable[Floats], rate: int) -> None:
    """macOS's own player cannot read a pipe, so it starts only when the audio is complete."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "speech.wav"
        write_audio(path, chunks, rate)
        result = subprocess.run(["afplay", path], capture_output=True)
    _check_status("afplay", result.returncode, result.stderr)


def _check_status(player: str, status: int, output: bytes) -> None:
    if status:
        raise InputError(f"playback failed ({_complaint(player, status, output)}); {_WAY_OUT}")


def _complaint(player: str, status: int, output: bytes) -> str:
    lines = output.decode(errors="replace").strip().splitlines()
    return f"{player}: {lines[-1] if lines else f'exit status {status}'}"
