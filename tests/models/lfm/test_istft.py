import numpy as np
import pytest

from sonant.backends.base import Batch, Capacity
from sonant.backends.graph import Graph
from sonant.layers.istft import Istft
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision
from tests.support.devices import TARGETS, backend_for
from tests.support.measures import decibels

SIZE, HOP, ROWS = 80, 20, 6
WINDOW = np.hanning(SIZE + 1)[:-1].astype(np.float32)


def one_shot(polar):
    magnitudes, phases = np.split(polar.astype(np.float64), 2, 1)
    audio, envelope = np.zeros((2, (len(polar) - 1) * HOP + SIZE))
    for index, wave in enumerate(np.fft.irfft(np.exp(magnitudes + 1j * phases))):
        audio[index * HOP :][:SIZE] += wave * WINDOW
        envelope[index * HOP :][:SIZE] += WINDOW**2
    kept = np.s_[(SIZE - HOP) // 2 : -(SIZE - HOP) // 2]
    return audio[kept] / envelope[kept]


@pytest.mark.parametrize("target", TARGETS)
def test_a_stream_equals_the_whole_transform_wherever_it_ends(target):
    g, istft = Graph("codec"), Istft("test", WINDOW, HOP)
    program = g.finish(**istft(g, g.input("polar", 2 * istft.bins, rows=ROWS)))
    runtime = backend_for(target).load(
        {"p": program}, Origin("istft", "1"), Precision(), Capacity(1, 1 << 20, batch=1)
    )
    polar = 3 * np.random.default_rng(0).standard_normal((16 * ROWS, SIZE + 2)).astype(np.float32)
    slot, done, chunks = runtime.open(16), 0, []
    for steps in (1, 4, 1, 8, 2):
        given = {"polar": polar[done * ROWS : (done + steps) * ROWS]}
        outputs = runtime.run("p", Batch([slot], [done], [steps]), given).result()
        chunks.append(outputs["audio"].ravel())
        done += steps
        streamed = np.concatenate([*chunks, outputs["tail"][0]])
        assert not streamed[: istft.lag].any()
        assert decibels(streamed[istft.lag :], one_shot(polar[: done * ROWS])) > 100
