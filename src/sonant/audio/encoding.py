"""Mono floats to audio formats: streamed, whole, or into a file."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from sonant.arrays import Floats
from sonant.audio.destinations import can_rewind, is_stream, open_destination
from sonant.audio.formats import FORMATS, Compressed, Plain, Tags
from sonant.audio.resample import Resampler
from sonant.audio.samples import check_rate
from sonant.errors import InputError
from sonant.storage import user_path

if TYPE_CHECKING:
    from sonant.audio.ffmpeg import CompressedWriter


__all__ = ["FORMATS", "Encoder", "check_format", "encode", "format_for", "write_audio"]

_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}


def format_for(path: str | os.PathLike[str]) -> str:
    """The name of the format that a file's suffix asks for."""
    if name := _BY_SUFFIX.get(Path(path).suffix.lower()):
        return name
    raise InputError(
        f"cannot tell the audio format of {os.fspath(path)!r}; "
        f"end its name with one of {', '.join(_BY_SUFFIX)}"
    )


def check_format(
    format: str, rate: int, output_rate: int | None = None, kbps: int | None = None
) -> None:
    """Refuses an unknown format, or a sample rate or bit rate that it cannot hold."""
    _plan(format, rate, output_rate, kbps)


class Encoder:
    """Encodes one stream. Joined, the bytes are a file whose header gives no length."""

    def __init__(self, format: str, rate: int, output_rate: int | None = None) -> None:
        self._buffer = io.BytesIO()
        self._writer = _Writer(_plan(format, rate, output_rate), self._buffer, rewind=False)

    def encode(self, chunk: Floats) -> bytes:
        """The bytes that are ready, which may be none."""
        self._writer.write(chunk)
        return self._take()

    def finish(self) -> bytes:
        self._writer.finish()
        return self._take()

    def _take(self) -> bytes:
        data = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return data


def encode(audio: Floats, rate: int, format: str, output_rate: int | None = None) -> bytes:
    """A whole file, with true lengths in its headers."""
    buffer = io.BytesIO()
    _Writer(_plan(format, rate, output_rate), buffer, rewind=True).write_all([audio])
    return buffer.getvalue()


def write_audio(
    path: str | os.PathLike[str],
    chunks: Iterable[Floats],
    rate: int,
    format: str | None = None,
    output_rate: int | None = None,
    tags: Tags | None = None,
    kbps: int | None = None,
) -> None:
    """Writes chunks as they come. An existing file is replaced only by a complete one.

    Without `format` the suffix decides; a pipe or device with no suffix gets WAV.
    `tags` are kept as far as the format has a place for them.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, not {type(path).__name__}; for bytes, use encode")
    target = user_path(path)
    source_errors: list[OSError] = []
    try:
        if target.is_dir() or (os.fspath(path).endswith(("/", os.sep)) and not target.suffix):
            raise InputError(f"cannot write {target}: it is a folder; add a file name")
        format = format or ("wav" if not target.suffix and is_stream(target) else format_for(path))
        plan = _plan(format, rate, output_rate, kbps)
        with open_destination(target) as file:
            writer = _Writer(plan, file, can_rewind(file), tags)
            writer.write_all(_noting_errors(chunks, source_errors))
    except OSError as error:
        if source_errors or isinstance(error, BrokenPipeError):
            raise
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else None
        raise InputError(f"cannot write {target}: {cause or error.strerror or error}") from None


def _noting_errors(chunks: Iterable[Floats], errors: list[OSError]) -> Iterator[Floats]:
    """Tells the source's failures from the destination's."""
    try:
        yield from chunks
    except OSError as error:
        errors.append(error)
        raise


@dataclass(frozen=True)
class _Plan:
    coding: Plain | Compressed
    rate: int
    output_rate: int
    kbps: int | None


def _plan(name: str, rate: int, output_rate: int | None, kbps: int | None = None) -> _Plan:
    # Every format's name is one of its suffixes.
    if not (known := _BY_SUFFIX.get("." + str(name).lower().removeprefix("."))):
        raise InputError(f"unknown audio format {name!r}; choose from {', '.join(FORMATS)}")
    format = FORMATS[known]
    output_rate = check_rate(rate if output_rate is None else output_rate)
    if format.rates and output_rate not in format.rates:
        raise InputError(
            f"{name} cannot hold a sample rate of {output_rate} Hz; "
            f"choose from {', '.join(map(str, format.rates))}"
        )
    if kbps is not None:
        _check_bitrate(name, format.coding, output_rate, kbps)
    return _Plan(format.coding, check_rate(rate), output_rate, kbps)


def _check_bitrate(name: str, coding: Plain | Compressed, rate: int, kbps: int) -> None:
    offered = coding.bitrates(rate) if isinstance(coding, Compressed) else ()
    if not offered:
        raise InputError(f"{name} has no bit rate to choose; leave it out, or use mp3, m4b or opus")
    if kbps not in offered:
        span = f"{offered[0]} to {offered[-1]}"
        choices = span if isinstance(offered, range) else ", ".join(map(str, offered))
        raise InputError(f"{name} at {rate} Hz cannot have {kbps} kbit/s; choose from {choices}")


class _Writer:
    """Resamples and encodes into a file, and with `rewind` goes back to fill in the lengths."""

    def __init__(self, plan: _Plan, file: BinaryIO, rewind: bool, tags: Tags | None = None) -> None:
        self._file = file
        self._resampler = Resampler(plan.rate, plan.output_rate)
        self._coder: _PlainWriter | CompressedWriter
        if isinstance(plan.coding, Plain):
            self._coder = _PlainWriter(file, plan.coding, plan.output_rate, rewind)
        else:
            from sonant.audio import ffmpeg

            self._coder = ffmpeg.CompressedWriter(
                file, plan.coding, plan.output_rate, plan.kbps, rewind, tags
            )

    def write(self, chunk: Floats) -> None:
        self._coder.write(self._resampler.process(chunk))
        self._file.flush()

    def finish(self) -> None:
        self._coder.write(self._resampler.finish())
        self._coder.finish()

    def write_all(self, chunks: Iterable[Floats]) -> None:
        try:
            for chunk in chunks:
                self.write(chunk)
            self.finish()
        except BaseException:
            # Left to the garbage collector, FFmpeg would write its trailer to a closed file.
            if not isinstance(self._coder, _PlainWriter):
                self._coder.abandon()
            raise


class _PlainWriter:
    def __init__(self, file: BinaryIO, coding: Plain, rate: int, rewind: bool) -> None:
        self._file, self._coding, self._rate, self._rewind = file, coding, rate, rewind
        self._written = 0
        file.write(coding.header(rate, None))

    def write(self, audio: Floats) -> None:
        self._file.write(self._coding.pack(audio).tobytes())
        self._written += audio.size

    def finish(self) -> None:
        if self._rewind:
            self._file.seek(0)
            self._file.write(self._coding.header(self._rate, self._written))
            self._file.seek(0, os.SEEK_END)
