"""Mono floats to a compressed file or stream, with its tags and chapters."""

import weakref
from contextlib import suppress
from fractions import Fraction
from typing import IO

import av

from sonant.arrays import Floats
from sonant.audio.formats import Compressed, Tags
from sonant.audio.samples import to_int16
from sonant.audio.subtitles import timestamp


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
