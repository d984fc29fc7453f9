"""Records from the default microphone, through whatever this machine has."""

import shutil
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import suppress

import numpy as np

from sonant.arrays import Array
from sonant.errors import InputError

# Each writes 16-bit mono samples to its standard output.
_RECORDERS = (
    "parec --raw --format=s16le --channels=1 --rate={rate} --latency-msec=20",
    "arecord -q -t raw -f S16_LE -c 1 -r {rate} --buffer-time=100000",
)
_CHUNKS_A_SECOND = 50


def record(rate: int) -> Generator[Array, None, None]:
    """16-bit samples, until it is closed or the recorder ends."""
    failures: list[str] = []
    with suppress(ImportError, OSError):  # OSError: the system has no PortAudio.
        import sounddevice

        try:
            with sounddevice.RawInputStream(samplerate=rate, channels=1, dtype="int16") as stream:
                while True:
                    yield np.frombuffer(bytes(stream.read(rate // _CHUNKS_A_SECOND)[0]), np.int16)
        except sounddevice.PortAudioError as error:
            failures.append(f"sounddevice: {error}")
    for command in (template.format(rate=rate).split() for template in _RECORDERS):
        if shutil.which(command[0]):
            if (failure := (yield from _record_through(command, rate))) is None:
                return
            failures.append(f"{command[0]}: {failure}")
    cause = "; ".join(failures) or "no recorder found: `pip install sounddevice` adds one"
    raise InputError(f"cannot record here ({cause})")


def _record_through(command: list[str], rate: int) -> Generator[Array, None, str | None]:
    """Returns the recorder's complaint, if it failed."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as recorder,
    ):
        assert recorder.stdout
        try:
            while data := recorder.stdout.read(2 * (rate // _CHUNKS_A_SECOND)):
                yield np.frombuffer(data, "<i2", len(data) // 2)
            status = recorder.wait()
        finally:
            recorder.kill()
        log.seek(0)
        lines = log.read().decode(errors="replace").strip().splitlines()
    return (lines[-1] if lines else f"exit status {status}") if status else None
