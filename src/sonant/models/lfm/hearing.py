"""The two speech encoders, from a recording to the backbone's input rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Floats
from sonant.audio.mel import filtered, hann, power_spectrogram, slaney_filters
from sonant.audio.recordings import Recording
from sonant.audio.resample import resample
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Value
from sonant.layers.bounds import Size
from sonant.layers.conformer import Conformer
from sonant.layers.lfm import Lfm2Stack, run_layers
from sonant.layers.subsampling import FRAMES_A_STEP, Subsampler, subsampler_inputs
from sonant.layers.transformer import layer_norm
from sonant.models.base import Encode
from sonant.weights.checkpoint import Checkpoint, Matrix

RATE = 16000
LONGEST_CLIP_S = 30
_BANDS, _WINDOW, _HOP = 128, 400, 160
_LONGEST_ROWS = LONGEST_CLIP_S * RATE // _HOP // FRAMES_A_STEP + 1
_SHORTEST_SAMPLES = 9 * _HOP
_PRE_EMPHASIS, _LFM2_FFT = 0.97, 512
_SINC_CROSSINGS, _SINC_ROLLOFF = 6, 0.99
_SINC_BLOCK = 4096


@dataclass(frozen=True)
class Lfm2Encoder(Conformer):
    """It sees a whole clip at once, so it cannot stream."""

    subsampling_conv_channels: Size = 256

    def programs(self, w: Checkpoint, width: int) -> dict[str, Program]:
        front, g, own = Graph("codec"), Graph("prefill"), w.at("conformer.pre_encode")
        channels, names = self.subsampling_conv_channels, [f"conv.{i}" for i in (0, 2, 3, 5, 6)]
        out = own.linear("out", self.d_model, channels * _BANDS // 8, bias=True)
        shrunk = Subsampler(names, _BANDS, channels, "relu", time_first=True)(front, own, out)
        x = self(g, g.input("rows", self.d_model), w.at("conformer"), _LONGEST_ROWS)
        return {
            "subsampler": front.finish(rows=shrunk),
            "conformer": g.finish(rows=_adapt(g, x, w.at("audio_adapter.model"), width)),
        }

    def hear(self, clip: Recording, encode: Encode) -> Floats:
        audio = _sinc_resample(clip.audio, clip.rate)
        audio = np.pad(audio, (0, max(_SHORTEST_SAMPLES - len(audio), 0)))
        emphasised = np.append(audio[:1], audio[1:] - np.float32(_PRE_EMPHASIS) * audio[:-1])
        window, padded = hann(_WINDOW, periodic=False), np.pad(emphasised, _LFM2_FFT // 2)
        power = power_spectrogram(padded, window, _HOP, _LFM2_FFT)[:-1]
        mel = np.log(filtered(power, slaney_filters(RATE, _LFM2_FFT, _BANDS)) + 2**-24, dtype=float)
        mel = (mel - mel.mean(0)) / (mel.std(0, ddof=1) + 1e-5)
        # The makers zero the last frame, and still count it.
        inputs, steps = subsampler_inputs(np.pad(mel.astype(np.float32), ((0, 1), (0, 0))))
        return encode("conformer", encode("subsampler", inputs, steps), steps)["rows"]


@dataclass(frozen=True)
class Lfm3Encoder:
    """It is causal, so it streams exactly."""

    lfm: Lfm2Stack
    dim_conv: Size = 256
    sliding_window: Size = 32

    def programs(self, w: Checkpoint, width: int) -> dict[str, Program]:
        g, own, trunk = Graph("codec"), w.at("encoder.downsample"), w.at("encoder.lfm.lfm")
        names = ("conv_in", "conv_mid", "lin_mid", "conv_end", "lin_end")
        inner, flat = self.lfm.hidden_size, self.dim_conv * _BANDS // 8
        read, bias = (
            own.tensor("lin_out.weight", inner, flat, 1).read,
            own.array("lin_out.bias", inner),
        )
        out = Matrix(f"{own.prefix}lin_out", inner, flat, read, w.part, bias=bias)
        x = Subsampler(names, _BANDS, self.dim_conv, "silu", time_first=False)(g, own, out)
        x = run_layers(g, x, self.lfm.layers(trunk, self.sliding_window))
        x = g.norm(x, self.lfm.final_norm(trunk))
        return {"encoder": g.finish(rows=_adapt(g, x, w.at("mlp.model"), width))}

    def hear(self, clip: Recording, encode: Encode) -> Floats:
        mel = _lfm3_mel(resample(clip.audio, clip.rate, RATE))
        return encode("encoder", *subsampler_inputs(mel))["rows"]

    def follow(
        self, audio: Iterable[Floats], rows: int, encode: Encode
    ) -> Iterator[tuple[Floats, bool]]:
        """`rows` at a time, and whether those are the last, which may be fewer."""
        stride = rows * FRAMES_A_STEP * _HOP
        span, held, before = stride + _WINDOW - _HOP, np.zeros(0, np.float32), None
        for chunk in audio:
            held = np.concatenate([held, chunk])
            while len(held) > span:  # With a sample to spare, these are not the last.
                mel, held = _lfm3_mel(held[:span]), held[stride:]
                yield encode("encoder", *subsampler_inputs(mel, before))["rows"], False
                before = mel[-1]
        if len(held):
            yield encode("encoder", *subsampler_inputs(_lfm3_mel(held), before))["rows"], True


def _adapt(g: Graph, x: Value, w: Checkpoint, width: int) -> Value:
    inward, norm = w.linear("1", width, x.channels, bias=True), layer_norm(w, "0", x.channels)
    hidden = g.linear(x, inward, norm=norm, activation="gelu")
    return g.linear(hidden, w.linear("3", width, width, bias=True))


def _lfm3_mel(audio: Floats) -> Floats:
    spare = len(audio) - _WINDOW
    padded = np.pad(audio, (0, -spare % _HOP if spare > 0 else -spare))
    power = power_spectrogram(padded, hann(_WINDOW), _HOP)
    mel = np.maximum(filtered(power, slaney_filters(RATE, _WINDOW, _BANDS)), 1e-12)
    return np.asarray((np.log10(mel) + 4) / 4, np.float32)


def _sinc_resample(audio: Floats, rate: int) -> Floats:
    """To `RATE` with a Hann-windowed sinc, as torchaudio does by default."""
    if rate == RATE:
        return audio
    cutoff, phases = _SINC_ROLLOFF * min(RATE / rate, 1), RATE // math.gcd(RATE, rate)
    reach = math.ceil(_SINC_CROSSINGS / cutoff)
    offsets = np.arange(-reach, reach + 1)
    lobes = (offsets - (np.arange(phases) * rate % RATE / RATE)[:, None]) * cutoff
    taper = np.cos(np.clip(lobes / _SINC_CROSSINGS, -1, 1) * np.pi / 2) ** 2
    filters = (cutoff * np.sinc(lobes) * taper).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(audio, reach), len(offsets))
    count, blocks = -(-len(audio) * RATE // rate), []
    for first in range(0, count, _SINC_BLOCK):
        outputs = np.arange(first, min(first + _SINC_BLOCK, count))
        blocks.append(np.vecdot(windows[outputs * rate // RATE], filters[outputs % phases]))
    return np.concatenate(blocks)
