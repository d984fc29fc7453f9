"""Mono floats to a compressed file or stream, with its tags and chapters."""

import os
import weakref
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import IO

import av

from sonant.arrays import Floats
from sonant.audio import tagging
from sonant.audio.formats import Compressed, Tags
from sonant.audio.samples import to_int16


class _Stream:
    """A file as FFmpeg sees it. Having no `seek` tells FFmpeg that it is writing a stream.

    Errors are kept for `check`, because PyAV prints some of those that pass through it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            if not self._error:
                self._file.write(data)
        except OSError as error:
            self._error = error
        return len(data)

    def check(self) -> None:
        if self._error:
            raise self._error


class _Seekable(_Stream):
    """Starts where the file stood, so that FFmpeg leaves a tag before it alone."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._start = file.tell()

    def tell(self) -> int:
        return self._file.tell() - self._start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            self._file.seek(offset + self._start * (whence == os.SEEK_SET), whence)
        except OSError as error:
            self._error = self._error or error
        return self.tell()


class CompressedWriter:
    """Encodes mono audio into a file. With `rewind`, FFmpeg goes back to fill in the lengths."""

    def __init__(
        self,
        file: IO[bytes],
        coding: Compressed,
        rate: int,
        kbps: int | None,
        rewind: bool,
        tags: Tags | None,
    ) -> None:
        # Without `bitexact`, Ogg's serial number is random and equal audio gives unequal files.
        muxing, encoding = {"fflags": "+bitexact"}, {}
        if tags and coding.container == "mp3":
            file.write(tagging.id3(tags))
            muxing["id3v2_version"], tags = "0", None
        if not rewind:
            muxing |= {"flush_packets": "1", **coding.live_container}
            encoding = dict(coding.live_codec)
        self._file, self._target = file, _Seekable(file) if rewind else _Stream(file)
        self._mp4_tags = tags if rewind and coding.container == "ipod" else None
        self._container = av.open(
            self._target, "w", format=coding.container, container_options=muxing
        )
        # A stream is often dropped unfinished, and PyAV can crash if the cycle collector closes it.
        self.abandon = weakref.finalize(self, _close_quietly, self._container)
        stream = self._container.add_stream(coding.codec, rate, options=encoding, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.bit_rate = 1000 * kbps if kbps else min(96_000, rate * 8 // 3)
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
            self._target.check()

    def finish(self) -> None:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        self._target.check()
        if self._mp4_tags:
            self._file.flush()
            tagging.complete_mp4(Path(self._file.name), self._mp4_tags)


def _label(container: av.container.OutputContainer, tags: Tags) -> None:
    if container.format.name in ("ogg", "flac"):
        container.metadata.update(tagging.vorbis_comments(tags))
        return
    container.metadata.update(tags.fields)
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
