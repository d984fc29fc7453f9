"""The resampler that LFM2 uses upstream, which differs from the other families'."""

import math

import numpy as np

from sonant.arrays import Floats
from sonant.models.lfm.hearing import RATE

_CROSSINGS, _ROLLOFF = 6, 0.99
_BLOCK = 4096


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
    count, blocks = -(-len(audio) * RATE // rate), []
    for first in range(0, count, _BLOCK):
        outputs = np.arange(first, min(first + _BLOCK, count))
        blocks.append(np.vecdot(windows[outputs * rate // RATE], filters[outputs % phases]))
    return np.concatenate(blocks)
