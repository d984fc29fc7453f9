"""The CPU finds top-k's cut from the bits of the logits, so it gets logits with awkward bits."""

import numpy as np
import pytest

from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Graph
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision
from tests.support.devices import INSTRUCTION_SETS, backend_for

CLASSES, DRAWS = 37, 128
RAMP = np.random.default_rng(0).permutation(CLASSES).astype(np.float32)
LOGITS = {
    "negative": -1 - RAMP,
    "one-bit-apart": 1 + RAMP * np.float32(2**-23),
    "both-zeros": np.where(RAMP < 30, np.where(RAMP % 2, 0.0, -0.0), RAMP - 33),
    "mostly-banned": np.where(RAMP < 3, RAMP, -np.inf),
    "with-nan": np.where(RAMP % 3, RAMP - 20, np.nan),
}


@pytest.mark.parametrize("target", INSTRUCTION_SETS)
@pytest.mark.parametrize("name", LOGITS)
def test_top_k_leaves_the_best_classes_and_their_ties(target, name):
    g = Graph("frame")
    program = g.finish(y=g.sample(g.input("x", CLASSES), g.input("settings", 6)))
    runtime = backend_for(target).load(
        {"p": program}, Origin("top-k", "1"), Precision(), Capacity(DRAWS, 1 << 20)
    )
    batch = Batch([runtime.open(1) for _ in range(DRAWS)], [0] * DRAWS, [1] * DRAWS)
    logits = np.where(np.isnan(LOGITS[name]), -np.inf, LOGITS[name])
    for k in (1, 2, 5, 16, CLASSES - 1):
        # So hot that survivors are equally likely, and evenly spread draws meet them all.
        settings = [[1e9, k, 1, 1, (i + 0.5) / DRAWS, -1] for i in range(DRAWS)]
        given = {"x": np.tile(LOGITS[name], (DRAWS, 1)), "settings": np.array(settings)}
        drawn = np.unique(runtime.run("p", batch, given).result()["y"])
        survivors = (logits >= np.sort(logits)[-k]) & np.isfinite(logits)
        assert drawn.tolist() == np.flatnonzero(survivors).tolist()
