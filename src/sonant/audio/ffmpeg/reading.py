"""Any self-contained audio file to mono floats."""

from collections.abc import Iterator
from typing import IO, Any

import av
import numpy as np

from sonant.arrays import Floats
from sonant.audio.samples import Mix, check_rate, kept_rate
from sonant.audio.wav import cut_short
from sonant.errors import InputError

# Containers that hold their own audio. Playlists and the like name other files and URLs.
_SELF_CONTAINED = {
    "format_whitelist": "aac,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,ogg,w64,wav",
    "protocol_whitelist": "none",
}
# Older versions of PyAV refuse a file whose tags are not UTF-8, and newer ones lack the argument.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
# Other containers may only estimate their length.
_EXACT_LENGTH = {"flac", "mov"}
# A stray tag, or a stream joined in mid-frame, costs a packet or two and harms nothing.
_TOLERATED_BAD_PACKETS = 3


class _Unnamed:
    """Hides a file's name, so that its content alone decides how it is read."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.tell = file.read, file.tell
        self._file = file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1  # PyAV would print the exception; FFmpeg expects an error code.


def decode(file: IO[bytes], max_seconds: float, highest_rate: int, mix: Mix) -> tuple[Floats, int]:
    """Mono samples and their rate, from the file's first audio track."""
    try:
        container = av.open(
            _Unnamed(file), "r", container_options=dict(_SELF_CONTAINED), **_ANY_TAGS
        )
    except av.FFmpegError:
        raise InputError(
            "it is damaged, or is not audio in a known format (wav, flac, mp3, m4a, ogg, webm)"
        ) from None
    with container:
        if not container.streams.audio:
            raise InputError("it has no audio track")
        try:
            return _decode_track(container, max_seconds, highest_rate, mix)
        except av.FFmpegError as error:
            raise InputError(f"its audio is damaged ({error.strerror})") from None


def _decode_track(
    container: av.container.InputContainer, max_seconds: float, highest_rate: int, mix: Mix
) -> tuple[Floats, int]:
    stream = container.streams.audio[0]
    samples, count, rate = bytearray(), 0, 0
    for frame in _as_floats(_frames(container, stream), highest_rate):
        rate = frame.sample_rate
        samples += mix(frame.to_ndarray().reshape(frame.samples, -1)).data
        count += frame.samples
        if count >= max_seconds * rate:
            return np.frombuffer(samples, np.float32)[: int(max_seconds * rate)], rate
    if not samples:
        raise InputError("it holds no audio")
    if container.format.name.split(",")[0] in _EXACT_LENGTH:
        promised = float((stream.duration or 0) * (stream.time_base or 0))
        if count / rate < 0.95 * promised - 0.25:
            raise cut_short(count / rate, promised)
    return np.frombuffer(samples, np.float32), rate


def _frames(
    container: av.container.InputContainer, stream: av.AudioStream
) -> Iterator[av.AudioFrame]:
    bad_packets = 0
    for packet in container.demux(stream):
        try:
            yield from stream.decode(packet)
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > _TOLERATED_BAD_PACKETS:
                raise


def _as_floats(frames: Iterator[av.AudioFrame], highest_rate: int) -> Iterator[av.AudioFrame]:
    """Interleaved floats at one rate, since joined files can change rate and layout midway."""
    converter, source, rate = av.AudioResampler(), None, 0
    for frame in frames:
        if source != (found := (frame.format.name, frame.layout.name, frame.sample_rate)):
            yield from converter.resample(None)
            rate = rate or kept_rate(check_rate(frame.sample_rate), highest_rate)
            converter, source = av.AudioResampler("flt", rate=rate), found
        frame.pts = None
        yield from converter.resample(frame)
    yield from converter.resample(None)
