"""The output formats: what each is called, which rates it holds and how it is made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sonant.arrays import Array, Floats
from sonant.audio.samples import compress, to_int16
from sonant.audio.wav import wav_header


@dataclass(frozen=True)
class Plain:
    """Samples one after another, which need no FFmpeg."""

    pack: Callable[[Floats], Array]
    header: Callable[[int, int | None], bytes] = lambda rate, samples: b""


@dataclass(frozen=True)
class Compressed:
    """FFmpeg's names, and the options that stop it holding a stream's audio back.

    `bitrates` gives the kbit/s that a lossy codec offers at a sample rate.
    """

    container: str
    codec: str
    live_container: Mapping[str, str] = field(default_factory=dict)
    live_codec: Mapping[str, str] = field(default_factory=dict)
    bitrates: Callable[[int], Sequence[int]] = lambda rate: ()


@dataclass(frozen=True)
class Tags:
    """What a player shows: tags by FFmpeg's names, each chapter's title, start and end in seconds,
    and a JPEG or PNG picture."""

    fields: Mapping[str, str] = field(default_factory=dict)
    chapters: Sequence[tuple[str, float, float]] = ()
    cover: bytes = b""


def picture_type(data: bytes) -> str | None:
    """The media type of a picture that players can show as a cover."""
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    return "image/jpeg" if data.startswith(b"\xff\xd8\xff") else None


@dataclass(frozen=True)
class Format:
    media_type: str
    suffixes: tuple[str, ...]
    coding: Plain | Compressed
    rates: tuple[int, ...] | None = None


def _mp3_bitrates(rate: int) -> Sequence[int]:
    if rate >= 32000:
        return (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
    return (*range(8, 65, 8), *(range(80, 161, 16) if rate >= 16000 else ()))


def _aac_bitrates(rate: int) -> Sequence[int]:
    return range(8, 6 * rate // 1000 + 1)


_MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_AAC_RATES = (*_MP3_RATES, 64000, 88200, 96000)
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_FLAC = Compressed("flac", "flac", {"metadata_header_padding": "0"}, {"frame_size": "512"})
_MP3 = Compressed("mp3", "libmp3lame", {"id3v2_version": "0"}, {"reservoir": "0"}, _mp3_bitrates)
_OPUS = Compressed(
    "ogg", "libopus", {"page_duration": "20000"}, bitrates=lambda rate: range(6, 257)
)
_M4A = Compressed(
    "ipod", "aac", {"movflags": "empty_moov", "frag_duration": "80000"}, bitrates=_aac_bitrates
)
_AAC = Compressed("adts", "aac", bitrates=_aac_bitrates)

FORMATS = {
    "wav": Format("audio/wav", (".wav", ".wave"), Plain(to_int16, wav_header)),
    "pcm": Format("audio/pcm", (".pcm", ".raw"), Plain(to_int16)),
    "f32": Format("application/octet-stream", (".f32",), Plain(lambda x: x.astype("<f4"))),
    "mulaw": Format("audio/pcmu", (".mulaw", ".ulaw"), Plain(lambda x: compress(x, "mulaw"))),
    "alaw": Format("audio/pcma", (".alaw",), Plain(lambda x: compress(x, "alaw"))),
    "flac": Format("audio/flac", (".flac",), _FLAC),
    "mp3": Format("audio/mpeg", (".mp3",), _MP3, _MP3_RATES),
    "opus": Format("audio/ogg", (".opus",), _OPUS, _OPUS_RATES),
    "ogg": Format("audio/ogg", (".ogg", ".oga"), _OPUS, _OPUS_RATES),
    "aac": Format("audio/aac", (".aac",), _AAC, _AAC_RATES),
    "m4a": Format("audio/mp4", (".m4a", ".m4b"), _M4A, _AAC_RATES),
}
