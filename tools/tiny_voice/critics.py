"""The discriminators that sharpen the decoder, and the views of audio that they judge."""

import torch
from spectra import FLOOR, stft
from torch import nn
from torch.nn import functional as F

_FFT_SIZES = (256, 1024, 2048)
_PERIODS = (1, 2, 3, 5)
# Each convolution's inputs, outputs, kernel and stride.
_SPECTRAL = [
    (8, 32, (3, 5), (1, 1)),
    (32, 32, (3, 7), (1, 2)),
    (32, 64, (3, 7), (2, 2)),
    (64, 64, (3, 3), (1, 2)),
]
_PERIODIC = [
    (8, 64, (1, 5), (1, 1)),
    (64, 128, (1, 5), (1, 3)),
    (128, 256, (1, 5), (1, 3)),
    (256, 256, (1, 5), (1, 1)),
]


class Critic(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2))
            for inputs, outputs, kernel, stride in shapes
        )
        self.score = nn.Linear(shapes[-1][1], 1)
        for conv in self.convs:
            nn.init.kaiming_normal_(conv.weight, 0.1)

    def forward(self, x):
        features = []
        for conv in self.convs:
            x = F.leaky_relu(conv(x), 0.1)
            features.append(x)
        return self.score(x.permute(0, 2, 3, 1)).float(), features


def make_critics():
    shapes = [_SPECTRAL] * len(_FFT_SIZES) + [_PERIODIC] * len(_PERIODS)
    return nn.ModuleList(map(Critic, shapes))


def views(audio):
    """One for each critic: compressed complex spectrograms, then the waveform folded by periods."""
    for size in _FFT_SIZES:
        spectrum = stft(audio, size, size // 4)[:, :, :-1]
        spectrum = 4 * spectrum * (spectrum.square().sum(-1, keepdim=True) + FLOOR**2) ** -0.3
        yield spectrum.reshape(*spectrum.shape[:2], -1, 8).permute(0, 3, 1, 2)
    for period in _PERIODS:
        folded = (10 * audio).view(len(audio), -1, 8, period).permute(0, 2, 3, 1)
        yield folded.contiguous(memory_format=torch.channels_last)
