"""A narrow Mimi and its inputs, whose outputs under transformers are recorded."""

from pathlib import Path

import numpy as np

from sonant.layers.mimi import Mimi

RECORDED = Path(__file__).with_name("recorded.npz")
SHAPE = Mimi(
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
    head_dim=16,
    num_filters=4,
    upsampling_ratios=(4, 3, 2),
    num_quantizers=6,
    codebook_size=64,
    codebook_dim=8,
)
BOOKS = 4
# Around every place in a frame where one of the strides starts a new row.
LENGTHS = [480 + extra for extra in (0, 1, 2, 3, 6, 7, 24, 25, 47)]
AUDIO = np.random.RandomState(0).standard_normal(600).astype(np.float32) * 3
CODES = np.random.RandomState(1).randint(0, 64, (23, BOOKS)).astype(np.int32)
