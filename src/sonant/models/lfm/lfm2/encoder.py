"""LFM2's audio encoder, a conformer, and the resampler that upstream puts before it."""

import math
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Floats
from sonant.audio.mel import filtered, hann, power_spectrogram, slaney_filters
from sonant.audio.recordings import Recording
from sonant.backends.graph import Graph, Program
from sonant.layers.bounds import Size
from sonant.layers.conformer import Conformer
from sonant.layers.subsampling import FRAMES_A_STEP, Subsampler, subsampler_inputs
from sonant.models.base import Encode
from sonant.models.lfm.codec import BANDS, HOP, LONGEST_CLIP_S, RATE, WINDOW, adapt
from sonant.weights.checkpoint import Checkpoint

_LONGEST_ROWS = LONGEST_CLIP_S * RATE // HOP // FRAMES_A_STEP + 1
_SHORTEST_SAMPLES = 9 * HOP
_PRE_EMPHASIS, _FFT = 0.97, 512
_CROSSINGS, _ROLLOFF = 6, 0.99


@dataclass(frozen=True)
class Lfm2Encoder(Conformer):
    """It sees a whole clip at once, so it cannot stream."""

    subsampling_conv_channels: Size = 256

    def programs(self, w: Checkpoint, width: int) -> dict[str, Program]:
        """Each layer is a program of its own, so that other streams' frames run between them."""
        front, own = Graph("codec"), w.at("conformer.pre_encode")
        channels, names = self.subsampling_conv_channels, [f"conv.{i}" for i in (0, 2, 3, 5, 6)]
        out = own.linear("out", self.d_model, channels * BANDS // 8, bias=True)
        shrunk = Subsampler(names, BANDS, channels, "relu", time_first=True)(front, own, out)
        programs, shared = (
            {"subsampler": front.finish(rows=shrunk)},
            self.attention_inputs(_LONGEST_ROWS),
        )
        for index in range(self.n_layers):
            g = Graph("prefill")
            x = self.layer(
                g, g.input("rows", self.d_model), w.at(f"conformer.layers.{index}"), *shared
            )
            if index == self.n_layers - 1:
                x = adapt(g, x, w.at("audio_adapter.model"), width)
            programs[f"conformer.{index}"] = g.finish(rows=x)
        return programs

    def hear(self, clip: Recording, encode: Encode) -> Floats:
        audio = sinc_resample(clip.audio, clip.rate)
        audio = np.pad(audio, (0, max(_SHORTEST_SAMPLES - len(audio), 0)))
        emphasised = np.append(audio[:1], audio[1:] - np.float32(_PRE_EMPHASIS) * audio[:-1])
        window, padded = hann(WINDOW, periodic=False), np.pad(emphasised, _FFT // 2)
        power = power_spectrogram(padded, window, HOP, _FFT)[:-1]
        mel = np.log(filtered(power, slaney_filters(RATE, _FFT, BANDS)) + 2**-24, dtype=float)
        mel = (mel - mel.mean(0)) / (mel.std(0, ddof=1) + 1e-5)
        # Upstream zeros the last frame, and still counts it.
        inputs, steps = subsampler_inputs(np.pad(mel.astype(np.float32), ((0, 1), (0, 0))))
        layers = (f"conformer.{index}" for index in range(self.n_layers))
        return encode(("subsampler", *layers), inputs, steps)["rows"]


def sinc_resample(audio: Floats, rate: int) -> Floats:
    """To `RATE` with a Hann-windowed sinc, as torchaudio does by default."""
    if rate == RATE:
        return audio
    cutoff, phases = _ROLLOFF * min(RATE / rate, 1), RATE // math.gcd(RATE, rate)
    reach = math.ceil(_CROSSINGS / cutoff)
    offsets = np.arange(-reach, reach + 1)
    lobes = (offsets - (np.arange(phases) * rate % RATE / RATE)[:, None]) * cutoff
    taper = np.cos(np.clip(lobes / _CROSSINGS, -1, 1) * np.pi / 2) ** 2
    filters = (cutoff * np.sinc(lobes) * taper).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(audio, reach), len(offsets))
    output, hop = np.empty(-(-len(audio) * RATE // rate), np.float32), rate * phases // RATE
    for phase, weights in enumerate(filters[: len(output)]):
        own = output[phase::phases]
        np.einsum("ij,j->i", windows[phase * rate // RATE :: hop][: len(own)], weights, out=own)
    return output
