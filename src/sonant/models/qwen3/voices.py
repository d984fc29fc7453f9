"""A Qwen3-TTS voice is a preset's name, or what two encoders make of a recording."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sonant.arrays import Floats, Ints
from sonant.audio import mel
from sonant.audio.recordings import Recording
from sonant.audio.resample import resample
from sonant.layers.ecapa import Ecapa
from sonant.layers.mimi import Mimi, MimiEncoder
from sonant.models.base import Encode
from sonant.models.cloning import fitted_clip
from sonant.models.qwen3.config import Config, SpeakerEncoder
from sonant.weights.checkpoint import Checkpoint

_RATE = 24000
_FFT, _HOP, _BANDS = 1024, 256, 128
_LONGEST_CLIP_S = 40
# Speech would otherwise begin by finishing the recording's last sound.
_PAUSE_S = 0.5


@dataclass(frozen=True, eq=False)
class Voice:
    """With every field empty, an instruction decides the voice."""

    preset: str | None = None
    vector: Floats | None = None
    # Both, or neither.
    transcript: str | None = None
    frames: Ints | None = None


def codec_encoder(w: Checkpoint, shape: Mimi, books: int) -> MimiEncoder:
    # Upstream's package ignores the config's window, and attends to the whole past.
    return replace(shape, sliding_window=None).encoder(w.at("encoder"), books)


class Cloner:
    def __init__(self, w: Checkpoint, config: Config, frames: MimiEncoder) -> None:
        shape = config.speaker_encoder_config or SpeakerEncoder()
        self._speaker = Ecapa(
            _BANDS,
            shape.enc_channels,
            config.talker_config.hidden_size,
            shape.enc_attention_channels,
            shape.enc_se_channels,
        ).encoder(w.at("speaker_encoder"))
        self._frames = frames
        self.programs = {"speaker": self._speaker.program, "frames": frames.program}

    def clone(self, clip: Recording, encode: Encode, raw: bool) -> Voice:
        clip = fitted_clip(clip, _LONGEST_CLIP_S, raw=raw)
        audio = resample(clip.audio, clip.rate, _RATE)
        vector = self._speaker.vector(_log_mel(audio), partial(encode, "speaker"))
        if not clip.text:
            return Voice(vector=vector)
        audio = audio if raw else np.pad(audio, (0, int(_PAUSE_S * _RATE)))
        frames = self._frames.codes(audio, partial(encode, "frames"))
        return Voice(vector=vector, transcript=clip.text, frames=frames)


def _log_mel(audio: Floats) -> Floats:
    padded = np.pad(audio, (_FFT - _HOP) // 2, "reflect")
    magnitudes = np.sqrt(mel.power_spectrogram(padded, mel.hann(_FFT), _HOP) + np.float32(1e-9))
    bands = mel.filtered(magnitudes, mel.slaney_filters(_RATE, _FFT, _BANDS))
    return np.log(np.maximum(bands, np.float32(1e-5)))
