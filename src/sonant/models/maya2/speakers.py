"""From a recording to a speaker vector, and from that to the constants that the model adds."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sonant.arrays import Floats
from sonant.audio import mel
from sonant.audio.resample import resample
from sonant.layers.ecapa import Ecapa
from sonant.layers.transformer import layer_norm
from sonant.models.maya2.config import SPEAKER_SIZE, Config
from sonant.weights.checkpoint import Checkpoint, Tensor

ECAPA = Ecapa(80, (1024, 1024, 1024, 1024, 3072), SPEAKER_SIZE, layout="speechbrain")
_ECAPA_RATE, _FFT, _HOP = 16000, 400, 160
_RANGE_DB = 80
_CAMPP_SIZE = 1024


def filter_bank(audio: Floats, rate: int) -> Floats:
    """[frames, bands] as SpeechBrain gives them to ECAPA."""
    padded = np.pad(resample(audio, rate, _ECAPA_RATE), _FFT // 2)
    power = mel.power_spectrogram(padded, mel.hamming(_FFT), _HOP)
    bands = mel.filtered(power, mel.symmetric_filters(_ECAPA_RATE, _FFT, ECAPA.bands))
    decibels = 10 * np.log10(np.maximum(bands, 1e-10))
    decibels = np.maximum(decibels, decibels.max() - _RANGE_DB)
    return np.asarray(decibels - decibels.mean(0))


class Speaker(NamedTuple):
    anchor: Floats  # added to the prompt wherever audio begins
    depth_terms: Floats  # added after each layer of the depth decoder, side by side


class Speakers:
    """The depth decoder attends to one speaker token, so what it reads there never varies."""

    def __init__(self, w: Checkpoint, config: Config) -> None:
        anchor, narrow, wide = w.at("speaker_anchor"), config.anchor_width, config.backbone
        self._no_vector = anchor.tensor("null_vec", SPEAKER_SIZE)
        self._first = anchor.linear("fc1", narrow, SPEAKER_SIZE, bias=True)
        self._second = anchor.linear("fc2", wide.hidden_size, narrow, bias=True)

        depth, width = w.at("depth"), config.depth_width
        self._no_memory = depth.tensor("null_mem", 1, 1, width)
        self._to_memory = depth.tensor("spk_proj_ecapa.weight", width, SPEAKER_SIZE)
        layers = [depth.at(f"cross.{index}") for index in range(config.depth_layers)]
        self._cross = [
            (layer.tensor("kv.weight", 2 * width, width), layer.tensor("o.weight", width, width))
            for layer in layers
        ]
        # These are published too, but cannot change the result.
        depth.tensor("spk_proj_campp.weight", width, _CAMPP_SIZE)
        for layer in layers:
            layer.tensor("q.weight", width, width)
            layer_norm(layer, "n", width)

    @cached_property
    def nobody(self) -> Speaker:
        return self._fold(self._no_vector.read(), self._no_memory.read().ravel())

    def of(self, vector: Floats) -> Speaker:
        return self._fold(vector, np.vecdot(self._to_memory.read(), vector))

    def _fold(self, vector: Floats, memory: Floats) -> Speaker:
        x = np.vecdot(self._first.read(), vector) + self._first.bias
        x *= [(1 + math.erf(value / math.sqrt(2))) / 2 for value in x.tolist()]
        anchor = np.vecdot(self._second.read(), x) + self._second.bias
        return Speaker(anchor, np.concatenate([_attended(memory, *pair) for pair in self._cross]))


def _attended(memory: Floats, keys_and_values: Tensor, out: Tensor) -> Floats:
    values = keys_and_values.read_rows(np.arange(len(memory), 2 * len(memory)))
    return np.asarray(np.vecdot(out.read(), np.vecdot(values, memory)))
