"""LFM3's audio encoder, a windowed LFM stack."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Floats
from sonant.audio.mel import filtered, hann, power_spectrogram, slaney_filters
from sonant.audio.recordings import Recording
from sonant.audio.resample import resample
from sonant.backends.graph import Graph, Program
from sonant.layers.bounds import Size, Window
from sonant.layers.convolution import convolution
from sonant.layers.lfm import Lfm2Stack
from sonant.layers.subsampling import FRAMES_A_STEP, Subsampler, subsampler_inputs
from sonant.layers.transformer import transformer
from sonant.models.base import Encode
from sonant.models.lfm.codec import BANDS, HOP, RATE, WINDOW, adapt
from sonant.weights.checkpoint import Checkpoint


@dataclass(frozen=True)
class Lfm3Encoder:
    """It is causal, so it streams exactly."""

    lfm: Lfm2Stack
    dim_conv: Size = 256
    sliding_window: Window = 32

    def programs(self, w: Checkpoint, width: int) -> dict[str, Program]:
        g, own, trunk = Graph("codec"), w.at("encoder.downsample"), w.at("encoder.lfm.lfm")
        names = ("conv_in", "conv_mid", "lin_mid", "conv_end", "lin_end")
        inner, flat = self.lfm.hidden_size, self.dim_conv * BANDS // 8
        out = convolution(own, "lin_out", inner, flat, 1)
        x = Subsampler(names, BANDS, self.dim_conv, "silu", time_first=False)(g, own, out)
        x = transformer(g, x, self.lfm.blocks(trunk, self.sliding_window))
        x = g.norm(x, self.lfm.final_norm(trunk))
        return {"encoder": g.finish(rows=adapt(g, x, w.at("mlp.model"), width))}

    def hear(self, clip: Recording, encode: Encode) -> Floats:
        mel = _log_mel(resample(clip.audio, clip.rate, RATE))
        return encode("encoder", *subsampler_inputs(mel))["rows"]

    def follow(
        self, audio: Iterable[Floats], rows: int, encode: Encode
    ) -> Iterator[tuple[Floats, bool]]:
        """`rows` at a time, and whether those are the last, which may be fewer."""
        stride = rows * FRAMES_A_STEP * HOP
        span, held, before = stride + WINDOW - HOP, np.zeros(0, np.float32), None
        for chunk in audio:
            held = np.concatenate([held, chunk])
            while len(held) > span:  # With a sample to spare, these are not the last.
                mel, held = _log_mel(held[:span]), held[stride:]
                yield encode("encoder", *subsampler_inputs(mel, before))["rows"], False
                before = mel[-1]
        if len(held):
            yield encode("encoder", *subsampler_inputs(_log_mel(held), before))["rows"], True


def _log_mel(audio: Floats) -> Floats:
    spare = len(audio) - WINDOW
    padded = np.pad(audio, (0, -spare % HOP if spare > 0 else -spare))
    power = power_spectrogram(padded, hann(WINDOW), HOP)
    mel = np.maximum(filtered(power, slaney_filters(RATE, WINDOW, BANDS)), 1e-12)
    return np.asarray((np.log10(mel) + 4) / 4, np.float32)
