"""Defines the latent space from log-mels, so that latents carry no phase. It is not shipped."""

import torch
from config import LATENT, MEL_BANDS
from torch import nn
from torch.nn import functional as F

_PAIRS_PER_FRAME = 8


def _block(width):
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
    )


class MelEncoder(nn.Module):
    def __init__(self, width=384):
        super().__init__()
        self.stem = nn.Linear(_PAIRS_PER_FRAME * MEL_BANDS, width)
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, LATENT))
        self.mix = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(2))
        self.blocks = nn.ModuleList(_block(width) for _ in range(3))
        self.norm = nn.BatchNorm1d(LATENT, affine=False, momentum=0.01)

    def forward(self, mel):
        pairs = mel[:, ::2] + mel[:, 1::2]
        x = self.stem(pairs.unflatten(1, (-1, _PAIRS_PER_FRAME)).flatten(2) / 4 + 2.5)
        for index, block in enumerate(self.blocks):
            x = x + block(x)
            if index < len(self.mix):
                neighbours = [F.pad(x, (0, 0, 1, -1)), F.pad(x, (0, 0, -1, 1))]
                x = x + self.mix[index](torch.cat(neighbours, -1))
        return self.norm(self.out(x).float().mT).mT
