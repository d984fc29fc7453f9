"""The WAV container, read and written without FFmpeg."""

import struct
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.resample import Resampler
from sonant.audio.samples import MAX_RATE, Mix, check_rate, expand, kept_rate, to_mono
from sonant.errors import InputError

_INTEGER, _FLOAT, _ALAW, _MULAW, _EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
_UNKNOWN_SIZE = 0xFFFFFFFF
# Programs that stream a WAV each pick their own huge size to mean "unknown".
_SMALLEST_PLACEHOLDER = 1 << 30
# Some writers count their headers in the size of the data.
_SIZE_SLACK = 1024
_MAX_CHUNKS = 1000
_BLOCK_BYTES = 1 << 20


def _widen_24_bits(data: bytes) -> Array:
    wide = np.zeros((len(data) // 3, 4), np.uint8)
    wide[:, 1:] = np.frombuffer(data, np.uint8).reshape(-1, 3)
    return wide.view("<i4")


# By encoding and bytes in a sample.
_UNPACKERS: dict[tuple[int, int], Callable[[bytes], Array]] = {
    (_INTEGER, 1): lambda data: np.frombuffer(data, "u1"),
    (_INTEGER, 2): lambda data: np.frombuffer(data, "<i2"),
    (_INTEGER, 3): _widen_24_bits,
    (_INTEGER, 4): lambda data: np.frombuffer(data, "<i4"),
    (_INTEGER, 8): lambda data: np.frombuffer(data, "<i8"),
    (_FLOAT, 4): lambda data: np.frombuffer(data, "<f4"),
    (_FLOAT, 8): lambda data: np.frombuffer(data, "<f8"),
    (_ALAW, 1): lambda data: expand(np.frombuffer(data, "u1"), "alaw"),
    (_MULAW, 1): lambda data: expand(np.frombuffer(data, "u1"), "mulaw"),
}


class _Layout(NamedTuple):
    encoding: int
    channels: int
    rate: int
    width: int


def wav_header(rate: int, samples: int | None, *, floating: bool = False) -> bytes:
    """The 44 bytes before mono 16-bit or float32 samples. A stream has no count of samples."""
    encoding, width = (_FLOAT, 4) if floating else (_INTEGER, 2)
    size = _UNKNOWN_SIZE if samples is None else samples * width
    if size + 36 >= _UNKNOWN_SIZE:
        size = _UNKNOWN_SIZE
    return (
        struct.pack("<4sI4s", b"RIFF", min(size + 36, _UNKNOWN_SIZE), b"WAVE")
        + struct.pack("<4sIHHIIHH", b"fmt ", 16, encoding, 1, rate, rate * width, width, 8 * width)
        + struct.pack("<4sI", b"data", size)
    )


def read_wav(
    file: IO[bytes], max_seconds: float, highest_rate: int = MAX_RATE, mix: Mix = to_mono
) -> tuple[Floats, int] | None:
    """Mono samples and their rate, or None if this is not a WAV file of plain samples."""
    head = file.read(12)
    if head[:4] not in (b"RIFF", b"RF64", b"BW64") or head[8:] != b"WAVE":
        return None
    layout, size = _find_samples(file, riff_size=int.from_bytes(head[4:8], "little"))
    if (layout.encoding, layout.width) not in _UNPACKERS:
        return None
    rate = kept_rate(layout.rate, highest_rate)
    return _read_samples(file, layout, size, max_seconds, rate, mix), rate


def _find_samples(file: IO[bytes], riff_size: int) -> tuple[_Layout, int | None]:
    """Moves to the first sample. Returns the layout and, if it is known, the size in bytes."""
    layout, long_size = None, None
    for _ in range(_MAX_CHUNKS):
        if len(head := file.read(8)) < 8:
            break
        kind, size = struct.unpack("<4sI", head)
        start = file.tell()
        if kind == b"fmt ":
            layout = _parse_layout(file.read(min(size, 26)))
        elif kind == b"ds64":
            long_size = int.from_bytes(file.read(16)[8:], "little") or None
        elif kind == b"data" and layout:
            if size == _UNKNOWN_SIZE:
                return layout, long_size
            never_filled_in = size == 0 and not start - 8 < riff_size < _SMALLEST_PLACEHOLDER
            return layout, None if never_filled_in or size >= _SMALLEST_PLACEHOLDER else size
        file.seek(start + size)
        # An odd chunk should be padded with a zero, but not every writer knows that.
        if size % 2 and file.read(1).isalpha():
            file.seek(start + size)
    raise InputError("its WAV header is damaged or cut short")


def _parse_layout(data: bytes) -> _Layout | None:
    if len(data) < 16:
        return None
    encoding, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", data)
    if not channels:
        return None
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(data[24:26], "little")
    return _Layout(
        encoding, channels, check_rate(rate), max(frame_bytes // channels, -(-bits // 8))
    )


def _read_samples(
    file: IO[bytes], layout: _Layout, size: int | None, max_seconds: float, rate: int, mix: Mix
) -> Floats:
    unpack = _UNPACKERS[layout.encoding, layout.width]
    frame_bytes = layout.channels * layout.width
    frames = min(max_seconds * layout.rate, (1 << 62 if size is None else size) // frame_bytes)
    missing = int(frames) * frame_bytes
    resampler, samples = Resampler(layout.rate, rate), bytearray()
    while data := file.read(min(missing, _BLOCK_BYTES - _BLOCK_BYTES % frame_bytes)):
        missing -= len(data)
        whole_frames = data[: len(data) - len(data) % frame_bytes]
        mono = mix(unpack(whole_frames).reshape(-1, layout.channels))
        samples += resampler.process(mono).data
    samples += resampler.finish().data
    audio = np.frombuffer(samples, np.float32)
    if size is not None and missing > _SIZE_SLACK:
        raise cut_short(audio.size / rate, size / frame_bytes / layout.rate)
    return audio


def cut_short(seconds: float, promised: float) -> InputError:
    return InputError(
        f"it is cut short, with {seconds:.2f} s of the {promised:.2f} s that its header promises; "
        "copy or export it again"
    )
