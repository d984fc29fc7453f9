"""The model that predicts each next latent. Names follow the checkpoint."""

import torch
from config import BACKBONE_WIDTH, LATENT, VOCABULARY
from torch import nn
from torch.nn import functional as F
from transformer import Transformer, group


def _modulation(width, parts):
    return nn.Sequential(nn.SiLU(), nn.Linear(width, parts * width))


class HeadBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.in_ln = nn.LayerNorm(width, 1e-6)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.adaLN_modulation = _modulation(width, 3)

    def forward(self, x, condition):
        shift, scale, gate = self.adaLN_modulation(condition).chunk(3, -1)
        return x + gate * self.mlp(self.in_ln(x) * (1 + scale) + shift)


class Head(nn.Module):
    """Turns a hidden state and noise into a latent, in one step."""

    def __init__(self, width):
        super().__init__()
        self.cond_embed, self.input_proj = nn.Linear(width, width), nn.Linear(LATENT, width)
        self.res_blocks = nn.ModuleList(HeadBlock(width) for _ in range(3))
        self.final_layer = group(
            linear=nn.Linear(width, LATENT), adaLN_modulation=_modulation(width, 2)
        )

    def forward(self, hidden, noise):
        x, condition = self.input_proj(noise), self.cond_embed(hidden)
        for block in self.res_blocks:
            x = block(x, condition)
        shift, scale = self.final_layer.adaLN_modulation(condition).chunk(2, -1)
        x = F.layer_norm(x, x.shape[-1:], eps=1e-6)
        return self.final_layer.linear(x * (1 + scale) + shift).float()


class FlowLM(nn.Module):
    """Reads a start mark, a voice prompt, the text, and then the frames so far."""

    def __init__(self, width=BACKBONE_WIDTH):
        super().__init__()
        self.conditioner = group(embed=nn.Embedding(VOCABULARY + 1, width))
        self.transformer = Transformer(width, num_heads=4, num_layers=10, dim_feedforward=3 * width)
        self.flow_net = Head(width)
        self.input_linear = nn.Linear(LATENT, width, bias=False)
        self.out_norm, self.out_eos = nn.LayerNorm(width), nn.Linear(width, 1)
        self.bos_emb = nn.Parameter(torch.randn(LATENT))
        self.bos_before_voice = nn.Parameter(torch.randn(1, 1, width))
        self.speaker_proj_weight = nn.Parameter(torch.randn(width, LATENT) * 0.1)
        # The format requires these. The latents are already normalised.
        self.register_buffer("emb_mean", torch.zeros(LATENT))
        self.register_buffer("emb_std", torch.ones(LATENT))
