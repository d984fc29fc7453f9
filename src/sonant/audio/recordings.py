"""Recordings that users bring: files, bytes and arrays, read as mono floats."""

import hashlib
import io
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import IO, Any

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.samples import HIGHEST_KEPT_RATE, Downmix, Mix, check_rate
from sonant.audio.wav import read_wav
from sonant.errors import InputError, VoiceError
from sonant.storage import user_path

Source = str | os.PathLike[str] | bytes | tuple[Any, int]

MAX_CLIP_SECONDS = 180
_MIN_CLIP_SECONDS = 0.5
_MIN_SOUND_SECONDS = 0.2
_AUDIBLE_POWER = 1e-6  # -60 dB from full scale
# Floats may overshoot 1, but far beyond it they are integers that nobody scaled.
_MAX_PEAK = 16
_MAX_ARRAY_CHANNELS = 64
_MAX_PIPED_BYTES = 256 << 20
_FRAME_SECONDS = 0.02
_PAUSE_FRAMES = 10
_GAP_FRAMES = 4
_ENDING_FRAMES = 2
_PADDING_FRAMES = 3
_STILL_SPEAKING = 0.01  # of the speech's power
_SHORTEST_PIECE_SECONDS = 1


@dataclass(frozen=True, eq=False)
class Recording:
    """Mono audio, what messages call it, and what it says.

    `clone` is the mode to clone it in, for a model that has that mode and is told no other.
    """

    audio: Floats
    rate: int
    name: str
    text: str | None = None
    language: str | None = None
    clone: str | None = None

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.rate

    def digest(self) -> str:
        """Identifies everything but the name. Computed once, so do not change `audio` in place."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        labels = [self.rate, self.text, self.language, self.clone]
        digest = hashlib.sha256(json.dumps(labels).encode())
        digest.update(np.ascontiguousarray(self.audio, "<f4").data)
        return digest.hexdigest()


def read_recording(
    source: Source,
    *,
    name: str | None = None,
    max_seconds: float,
    highest_rate: int = HIGHEST_KEPT_RATE,
) -> Recording:
    """The first `max_seconds` of a file, of a file's bytes or of `(array, rate)`.

    A file above `highest_rate` is resampled while it is decoded. An array keeps its rate.
    """
    if name is None:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the recording"
    try:
        audio, rate = _decode(source, max_seconds, highest_rate)
        _check_samples(audio)
    except InputError as error:
        raise InputError(f"cannot read {_printable(name)}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {_printable(name)}: {error.strerror or error}") from None
    return Recording(audio, rate, _printable(name))


def read_whole(source: Source, longest_s: float) -> Recording:
    recording = read_recording(source, max_seconds=longest_s + 1)
    if recording.seconds > longest_s:
        raise InputError(f"{recording.name} is over {longest_s:,.0f} s long; split it")
    return recording


def read_chunk(samples: Array, rate: int) -> Floats:
    """The next samples of a stream, of which there may be none."""
    if isinstance(samples, np.ndarray | list) and not len(np.atleast_1d(samples)):
        return np.zeros(0, np.float32)
    return read_recording((samples, rate), name="a chunk of audio", max_seconds=np.inf).audio


def read_voice_clip(
    source: Source, *, name: str | None = None, text: str | None = None, language: str | None = None
) -> Recording:
    """A recording fit to clone. Past `MAX_CLIP_SECONDS` it is cut and loses its transcript."""
    try:
        clip = read_recording(source, name=name, max_seconds=MAX_CLIP_SECONDS + 1)
    except InputError as error:
        raise VoiceError(str(error)) from None
    if clip.seconds > MAX_CLIP_SECONDS:
        clip, text = replace(clip, audio=clip.audio[: MAX_CLIP_SECONDS * clip.rate]), None
    advice = "record 5 to 30 s of clear speech"
    if clip.seconds < _MIN_CLIP_SECONDS:
        raise VoiceError(f"{clip.name} is too short to clone ({clip.seconds:.2f} s); {advice}")
    if np.count_nonzero(_frame_powers(clip) > _AUDIBLE_POWER) * _FRAME_SECONDS < _MIN_SOUND_SECONDS:
        raise VoiceError(f"{clip.name} is silent; check the microphone and {advice}")
    return replace(clip, text=(text or "").strip() or None, language=language or None)


def cut_at_pause(recording: Recording, max_seconds: float) -> Recording:
    """At most `max_seconds`, from the first sound to a pause.

    The transcript is dropped unless only silence was cut.
    """
    if recording.seconds <= max_seconds:
        return recording
    frame = _frame_length(recording)
    limit = int(max_seconds * recording.rate) // frame
    if limit < 2 * _PAUSE_FRAMES:
        audio = recording.audio[: int(max_seconds * recording.rate)]
        return replace(recording, audio=audio.copy(), text=None)
    powers = _pause_powers(recording)
    silence = _silence_level(powers)
    sound = np.flatnonzero(powers >= silence)
    start, end, text = max(0, sound[0] - _PAUSE_FRAMES // 2), sound[-1] + 1, recording.text
    if end - start > limit:
        pause = _last_pause(powers, start + limit // 2, start + limit, silence)
        end, text = sound[sound <= pause][-1] + 1, None
    return replace(recording, audio=recording.audio[start * frame : end * frame].copy(), text=text)


def stops_mid_word(recording: Recording) -> bool:
    """A finished word fades, so speech that is still loud at the end was cut off."""
    frames = _frame_powers(recording)
    # An encoder may have padded it with a few frames of silence.
    ending = frames[-_ENDING_FRAMES - _PADDING_FRAMES :]
    last = ending[ending > _AUDIBLE_POWER][-_ENDING_FRAMES:]
    loud = max(_STILL_SPEAKING * _speech_power(frames), 3 * np.percentile(frames, 5))
    return len(last) == _ENDING_FRAMES and bool(last.mean() > loud)


def cut_back_to_pause(recording: Recording) -> Recording:
    """Up to the last pause, with no transcript; unchanged if that would lose half the speech."""
    frames = _frame_powers(recording)
    speech = np.flatnonzero(frames >= _STILL_SPEAKING * _speech_power(frames))
    first = max(speech[len(speech) // 2], round(_MIN_CLIP_SECONDS / _FRAME_SECONDS))
    # Fluent speech may have no full pause, and then the gap between two words must do.
    for length in (_PAUSE_FRAMES, _GAP_FRAMES):
        powers = np.convolve(frames, np.ones(length), "same")
        quiet = np.flatnonzero(powers[first:-length] < _silence_level(powers))
        if quiet.size:
            audio = recording.audio[: (first + quiet[-1]) * _frame_length(recording)]
            return replace(recording, audio=audio.copy(), text=None)
    return recording


def speech_level(recording: Recording) -> float:
    """The level of its louder syllables, in dBFS."""
    return float(10 * np.log10(_speech_power(_frame_powers(recording))))


def speech_seconds(recording: Recording) -> float:
    """Its length without the pauses."""
    powers = _pause_powers(recording)
    return np.count_nonzero(powers >= _silence_level(powers)) * _FRAME_SECONDS


def split_at_pauses(recording: Recording, longest_s: float) -> list[Recording]:
    """The whole recording, in pieces of at most `longest_s` that end at pauses."""
    if recording.seconds <= longest_s:
        return [recording]
    audio, frame, powers = recording.audio, _frame_length(recording), _pause_powers(recording)
    longest = int(longest_s * recording.rate) // frame
    latest = len(powers) - round(_SHORTEST_PIECE_SECONDS / _FRAME_SECONDS)
    cuts = [0]
    while len(audio) - cuts[-1] * frame > longest_s * recording.rate:
        cuts.append(_last_pause(powers, cuts[-1] + longest // 2, min(cuts[-1] + longest, latest)))
    bounds = [*(cut * frame for cut in cuts), len(audio)]
    return [replace(recording, audio=audio[start:end]) for start, end in pairwise(bounds)]


def _pause_powers(recording: Recording) -> Array:
    """Summed over a pause's length, so that the gap before a "t" does not count as one."""
    return np.convolve(_frame_powers(recording), np.ones(_PAUSE_FRAMES), "same")


def _last_pause(powers: Array, first: int, end: int, silence: float = 0.0) -> int:
    """The last frame in this range that is silent, or nearly as quiet as any."""
    candidates = powers[first : max(end, first + 1)]
    return first + int(np.flatnonzero(candidates <= max(silence, 1.5 * candidates.min()))[-1])


def _silence_level(powers: Array) -> float:
    """Just above the room's noise, and 20 to 35 dB below the loudest sound."""
    loudest = powers.max()
    return float(np.clip(3 * np.percentile(powers, 5), loudest * 10**-3.5, loudest * 10**-2))


def _speech_power(frames: Array) -> float:
    """Unlike a mean it ignores the pauses, and unlike a peak it ignores a click."""
    return float(np.percentile(frames[frames >= min(_AUDIBLE_POWER, frames.max())], 90))


def _frame_length(recording: Recording) -> int:
    return round(_FRAME_SECONDS * recording.rate)


def _frame_powers(recording: Recording) -> Array:
    """Variances, since a constant offset is not a sound."""
    audio, frame = recording.audio, _frame_length(recording)
    frames = audio[: len(audio) - len(audio) % frame].reshape(-1, frame)
    # In batches, because `var` copies what it is given.
    batches = np.array_split(frames, len(frames) // 1000 + 1)
    return np.concatenate([batch.var(axis=1) for batch in batches])


def _printable(name: str) -> str:
    return name if name and name.isprintable() else repr(name)


def _decode(source: object, max_seconds: float, highest_rate: int) -> tuple[Floats, int]:
    match source:
        case bytes() | bytearray() | memoryview():
            return _in_phase(partial(_decode_file, io.BytesIO(source), max_seconds, highest_rate))
        case str() | os.PathLike():
            with _open(source) as file:
                seekable = file if file.seekable() else _drain(file)
                return _in_phase(partial(_decode_file, seekable, max_seconds, highest_rate))
        case (samples, rate) if not np.isscalar(samples):
            rate = check_rate(rate)
            frames = _as_frames(samples, max_seconds * rate)
            return _in_phase(lambda mix: (mix(frames), rate))
    raise InputError("expected a path, a file's bytes or (samples, rate), in that order")


def _in_phase(read: Callable[[Mix], tuple[Floats, int]]) -> tuple[Floats, int]:
    """Reads again if the channels cancelled, which is known only at the end."""
    result = read(average := Downmix())
    return read(Downmix(invert_right=True)) if average.cancels else result


def _open(path: str | os.PathLike[str]) -> IO[bytes]:
    try:
        return user_path(path).open("rb")
    except ValueError:
        raise InputError("that is not a valid path") from None


def _drain(pipe: IO[bytes]) -> IO[bytes]:
    data = pipe.read(_MAX_PIPED_BYTES + 1)
    if len(data) > _MAX_PIPED_BYTES:
        raise InputError(f"a pipe may carry {_MAX_PIPED_BYTES >> 20} MB; save it to a file first")
    return io.BytesIO(data)


def _decode_file(
    file: IO[bytes], max_seconds: float, highest_rate: int, mix: Mix
) -> tuple[Floats, int]:
    file.seek(0)
    if not file.read(1):
        raise InputError("it is empty")
    file.seek(0)
    if plain := read_wav(file, max_seconds, highest_rate, mix):
        return plain
    from sonant.audio.ffmpeg import decode

    file.seek(0)
    return decode(file, max_seconds, highest_rate, mix)


def _as_frames(samples: object, max_samples: float) -> Array:
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"its samples are not an array ({error})") from None
    if array.dtype.kind not in "iuf":
        raise InputError(f"its samples must be real numbers, not {array.dtype}")
    if not array.size:
        raise InputError("it holds no audio")
    frames = array.squeeze()
    if frames.ndim < 2:
        frames = frames.reshape(-1, 1)
    if frames.ndim > 2 or min(frames.shape) > _MAX_ARRAY_CHANNELS:
        raise InputError(
            f"its shape must be [n], [n, channels] or [channels, n], not {array.shape}"
        )
    if frames.shape[1] > frames.shape[0]:
        frames = frames.T
    frames = frames[: int(min(len(frames), max_samples))]
    return _narrowed(frames) if frames.dtype == np.int64 else frames


def _narrowed(frames: Array) -> Array:
    """NumPy makes int64 of any list of integers, so the values must tell the true depth."""
    for dtype in (np.int16, np.int32):
        if np.array_equal(narrow := frames.astype(dtype), frames):
            return narrow
    return frames


def _check_samples(audio: Floats) -> None:
    if not audio.size:
        raise InputError("it holds no audio")
    peak = np.maximum(audio.max(), -audio.min())
    if not np.isfinite(peak):
        raise InputError("some of its samples are NaN or infinite")
    if peak > _MAX_PEAK:
        raise InputError(f"its samples reach {peak:.6g}; scale floats to lie between -1 and 1")
