from dataclasses import replace

import numpy as np
import pytest

from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Graph
from sonant.layers.lfm import Lfm2Stack
from sonant.layers.transformer import transformer
from sonant.weights.checkpoint import Checkpoint
from sonant.weights.precision import Precision
from tests.support.devices import DEVICES, backend_for
from tests.support.measures import relative_error

HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
# Small, so that the block's own output makes up nearly all of the result.
ROWS = np.random.RandomState(0).standard_normal((24, 128)).astype(np.float32) / 16


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["conv", "full_attention"])
def test_one_block_in_int8_is_within_the_limit(kind, device):
    shape = Lfm2Stack(hidden_size=128, intermediate_size=384, layer_types=(kind,), **HEADS)
    g, w = Graph("prefill"), replace(Checkpoint.random("one LFM block"), part="backbone")
    programs = {"it": g.finish(out=transformer(g, g.input("rows", 128), shape.blocks(w)))}

    def run(precision):
        backend = backend_for(None if device == "cpu" else device)
        runtime = backend.load(programs, w.origin, precision, Capacity(1, 1 << 20, batch=1))
        batch = Batch([runtime.open(64)], [0], [len(ROWS)])
        return runtime.run("it", batch, {"rows": ROWS}).result()["out"]

    assert 0 < relative_error(run(Precision(backbone="int8")), run(Precision())) < 0.05
