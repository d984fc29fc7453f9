"""Spectrograms, and the loss that compares them."""

import numpy as np
import torch
from config import MEL_BANDS, SAMPLE_RATE
from device import DEVICE
from torch.nn import functional as F

FLOOR = 3e-4
_HIGHEST_HZ = 11025  # The teachers make nothing above this.


def _mel_bank(size, bands):
    edges = 700 * (torch.linspace(0, np.log(1 + _HIGHEST_HZ / 700), bands + 2).exp() - 1)
    hertz = torch.linspace(0, SAMPLE_RATE // 2, size // 2 + 1)[:, None]
    rising = (hertz - edges[:-2]) / edges.diff()[:-1]
    falling = (edges[2:] - hertz) / edges.diff()[1:]
    bank = torch.minimum(rising, falling).clamp(min=0)
    return (bank / bank.sum(0).clamp(min=1e-6)).to(DEVICE)


_BANKS = {
    size: _mel_bank(size, bands)
    for size, bands in ((128, 16), (512, 64), (1024, MEL_BANDS), (2048, 256))
}
_WINDOWS = {size: torch.hann_window(size, device=DEVICE) for size in (128, 256, 512, 1024, 2048)}


def stft(audio, size, hop):
    frames = F.pad(audio, ((size - hop) // 2,) * 2).unfold(1, size, hop) * _WINDOWS[size]
    return torch.view_as_real(torch.fft.rfft(frames, norm="ortho"))


def _magnitudes(audio, size, hop):
    return (stft(audio, size, hop).square().sum(-1) + 1e-10).sqrt()


def _log_bands(magnitudes, size):
    return (magnitudes @ _BANKS[size] + FLOOR).log()


def log_mel(audio):
    return _log_bands(_magnitudes(audio, 1024, 120), 1024)


def spectral_loss(fake, real):
    loss = 0
    for size in _BANKS:
        made, wanted = _magnitudes(fake, size, size // 4), _magnitudes(real, size, size // 4)
        mel_error = F.l1_loss(_log_bands(made, size), _log_bands(wanted, size))
        loss += mel_error + 0.3 * (made - wanted).norm() / wanted.norm()
    return loss / len(_BANKS)
