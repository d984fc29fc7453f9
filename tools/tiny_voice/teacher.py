"""Runs a packed Piper voice in large batches, and keeps its phoneme alignment."""

import pickle

import numpy as np
import onnx_ops
import torch
from config import FRAME, FRAME_S, LABELS_PER_FRAME, MAX_FRAMES
from device import DEVICE, GPU, indices
from torch.nn import functional as F

SCALES = (0.5, 1.0, 0.4)  # acoustic noise, length, duration noise
_BLANK, _START, _END = 0, 1, 2
_RATE, _HOP = 22050, 256
_FRAME_AT_RATE = 1764
_LEAD_S = FRAME_S / 2  # of silence before each utterance


def spaced(phonemes):
    """Piper's input: the phonemes between two marks, with a blank in every gap."""
    ids = np.full(2 * len(phonemes) + 3, _BLANK, np.int64)
    ids[::2] = [_START, *phonemes, _END]
    return ids


class Teacher:
    def __init__(self, path):
        nodes, weights = pickle.loads(path.read_bytes())
        self.constants, self.nodes = {"": None}, []
        for name, (values, scale) in weights.items():
            weight = torch.tensor(values).float() * (1 if scale is None else torch.tensor(scale))
            half = GPU and name.startswith("dec.")
            self.constants[name] = weight.to(DEVICE, torch.half if half else torch.float)
        for op, inputs, outputs, attributes in nodes:
            if op == "Constant":
                self.constants[outputs[0]] = torch.tensor(attributes["value"])
            else:
                self.nodes.append((op, inputs, outputs, attributes))
        self.last_use = {
            name: index for index, (_, inputs, *_) in enumerate(self.nodes) for name in inputs
        }

    @torch.no_grad()
    def speak(self, ids):
        """From rows of `spaced` ids, padded: audio, phoneme labels, and the frames of speech."""
        audio, ends_s = self._run(ids)
        audio *= indices(audio.shape[1]) < ends_s[:, -1:] * _RATE
        frames = ((ends_s[:, -1] + _LEAD_S) / FRAME_S).ceil().long()
        return _resampled(audio), _labels(ids, ends_s), frames

    def _run(self, ids):
        """The audio, and when each phoneme ends."""
        lengths = (ids == _END).int().argmax(1) + 1
        given = {"input": ids, "input_lengths": lengths, "scales": torch.tensor(SCALES)}
        values = self.constants | given
        for index, (op, inputs, outputs, attributes) in enumerate(self.nodes):
            y = onnx_ops.apply(op, [values[name] for name in inputs], attributes)
            values |= zip(outputs, y if isinstance(y, tuple) else [y], strict=True)
            if op == "Ceil":  # The graph rounds nothing but the phonemes' durations.
                ends_s = y[:, 0].cumsum(1) * _HOP / _RATE
            for name in inputs:
                if self.last_use[name] == index:
                    values.pop(name, None)
        return values["output"].flatten(1).float(), ends_s


def _resampled(audio):
    before, after, lead = MAX_FRAMES * _FRAME_AT_RATE, MAX_FRAMES * FRAME, _FRAME_AT_RATE // 2
    audio = F.pad(audio, (lead, before - lead - audio.shape[1]))
    return torch.fft.irfft(torch.fft.rfft(audio), after) * after / before


def _labels(ids, ends_s):
    times = (indices(MAX_FRAMES * LABELS_PER_FRAME) + 0.5) * (FRAME_S / LABELS_PER_FRAME) - _LEAD_S
    sounding = torch.searchsorted(ends_s, times.expand(len(ids), -1).contiguous())
    phonemes = torch.where(ids == _BLANK, ids.roll(1, 1), ids)
    return F.pad(phonemes, (0, 1)).gather(1, sounding).view(len(ids), MAX_FRAMES, LABELS_PER_FRAME)
