"""Compressed audio, through PyAV. Import this module only when it is needed: PyAV loads slowly."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import IO, Any

import numpy as np

from sonant.arrays import Floats
from sonant.audio.formats import Compressed, Tags
from sonant.audio.samples import check_rate, to_int16, to_mono
from sonant.audio.subtitles import timestamp
from sonant.audio.wav import cut_short
from sonant.errors import InputError

try:
    import av
except ImportError as error:
    raise InputError(
        f"audio other than WAV and PCM needs PyAV ({error}); run `pip install av`"
    ) from error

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


def decode(file: IO[bytes], max_seconds: float) -> tuple[Floats, int]:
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
            return _decode_track(container, max_seconds)
        except av.FFmpegError as error:
            raise InputError(f"its audio is damaged ({error.strerror})") from None


def _decode_track(container: av.container.InputContainer, max_seconds: float) -> tuple[Floats, int]:
    stream = container.streams.audio[0]
    blocks, count, rate = [], 0, 0
    for frame in _as_floats(_frames(container, stream)):
        rate = frame.sample_rate
        blocks.append(to_mono(frame.to_ndarray().reshape(frame.samples, -1)))
        count += frame.samples
        if count >= max_seconds * rate:
            return np.concatenate(blocks)[: int(max_seconds * rate)], rate
    if not blocks:
        raise InputError("it holds no audio")
    if container.format.name.split(",")[0] in _EXACT_LENGTH:
        promised = float((stream.duration or 0) * (stream.time_base or 0))
        if count / rate < 0.95 * promised - 0.25:
            raise cut_short(count / rate, promised)
    return np.concatenate(blocks), rate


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


def _as_floats(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Interleaved floats at the first frame's rate: joined files can change layout midway."""
    converter, source, rate = av.AudioResampler(), None, 0
    for frame in frames:
        if source != (found := (frame.format.name, frame.layout.name, frame.sample_rate)):
            yield from converter.resample(None)
            rate = rate or check_rate(frame.sample_rate)
            converter, source = av.AudioResampler("flt", rate=rate), found
        frame.pts = None
        yield from converter.resample(frame)
    yield from converter.resample(None)


class _Forward:
    """A file with no `seek`, which tells FFmpeg that it is writing a stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self.write = file.write


class CompressedWriter:
    """Encodes mono audio into a file. With `rewind`, FFmpeg goes back to fill in the lengths."""

    def __init__(
        self, file: IO[bytes], coding: Compressed, rate: int, rewind: bool, tags: Tags | None
    ) -> None:
        # Without `bitexact`, Ogg's serial number is random and equal audio gives unequal files.
        muxing, encoding = {"fflags": "+bitexact"}, {}
        if tags and coding.container == "mp3":
            # In ID3v2.4, players built on FFmpeg 8 drop a chapter whose title is over 125 bytes.
            muxing["id3v2_version"] = "3"
        if not rewind:
            muxing |= {"flush_packets": "1", **coding.live_container}
            encoding = dict(coding.live_codec)
        target = file if rewind else _Forward(file)
        self._container = av.open(target, "w", format=coding.container, container_options=muxing)
        # A stream is often dropped unfinished, and PyAV can crash if the cycle collector closes it.
        self.abandon = weakref.finalize(self, _close_quietly, self._container)
        stream = self._container.add_stream(coding.codec, rate, options=encoding, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.bit_rate = min(96_000, rate * 8 // 3)
        stream.codec_context.thread_count = 1
        self._stream = stream
        self._rate = rate
        self._written = 0
        if tags:
            _label(self._container, tags)
        self._container.start_encoding()

    def write(self, audio: Floats) -> None:
        # A second at a time, or PyAV holds every packet of a long chunk at once.
        for start in range(0, audio.size, self._rate):
            samples = to_int16(audio[start : start + self._rate])
            frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
            frame.sample_rate, frame.pts = self._rate, self._written
            self._written += samples.size
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()


def _label(container: av.container.OutputContainer, tags: Tags) -> None:
    container.metadata.update(tags.fields)
    if container.format.name == "ogg":
        # FFmpeg writes these comments a second late for a start in the latter half of a second.
        for index, (title, start_s, _) in enumerate(tags.chapters):
            container.metadata[f"CHAPTER{index:03}"] = timestamp(round(1000 * start_s), ".")
            container.metadata[f"CHAPTER{index:03}NAME"] = title
        return
    container.set_chapters(
        [
            {
                "id": index,
                "start": round(1000 * start_s),
                "end": round(1000 * end_s),
                "time_base": Fraction(1, 1000),
                "metadata": {"title": title},
            }
            for index, (title, start_s, end_s) in enumerate(tags.chapters)
        ]
    )


def _close_quietly(container: av.container.OutputContainer) -> None:
    with suppress(av.FFmpegError, OSError):
        container.close()
