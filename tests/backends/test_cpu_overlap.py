"""A lone request's codec call, held back to run with its next frames."""

from dataclasses import replace

import pytest

from sonant.backends.base import Batch, Capacity
from sonant.backends.cpu import CpuBackend
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision
from tests.support.devices import INSTRUCTION_SETS
from tests.support.op_cases import matrix, norm, normal

CHUNK = 4
ROWS = 64
WIDTH = 96


def weights(outputs, inputs, taps=1, part="backbone"):
    return replace(matrix(outputs, inputs, taps), part=part)


def codec_program():
    g = Graph("codec")
    x = g.input("x", WIDTH, rows=ROWS)
    for taps in (7, 1, 5, 1, 3, 1):
        x = g.linear(x, weights(WIDTH, WIDTH, taps, "codec"), before="tanh")
    return g.finish(y=x)


def frame_program():
    """Matmuls of one row and of two, with small ops between, and one of too many rows."""
    g = Graph("frame")
    x = g.input("x", WIDTH)
    for rows in (1, 2, 6, 1):
        qkv = g.linear(x, weights(3 * WIDTH, WIDTH), norm=norm("rms", WIDTH))
        x = g.add(x, g.attend(qkv, KvCache(2, WIDTH // 2), Attention(2)))
        wide = g.linear(x, weights(2 * rows * 200, WIDTH), activation="swiglu")
        y = g.linear(g.reshape(wide, 200), weights(WIDTH, 200))
        x = g.add(x, g.pool(y, "mean"))
    return g.finish(y=x)


class Speaker:
    def __init__(self, threads=2, instruction_set="portable"):
        programs = {"codec": codec_program(), "frame": frame_program()}
        precision = Precision(backbone="int8", codec="int16")
        capacity = Capacity(2, 1 << 20, chunk_steps=CHUNK)
        backend = CpuBackend(threads, instruction_set)
        self.runtime = backend.load(programs, Origin("overlap", "1"), precision, capacity)
        self.slot, self.decoded = self.runtime.open(64), 0

    def codec(self, steps=CHUNK):
        start, self.decoded = self.decoded, self.decoded + steps
        x = normal(steps * ROWS, WIDTH, seed=start)
        return self.runtime.run("codec", Batch([self.slot], [start], [steps]), {"x": x})

    def frame(self, position):
        x = normal(1, WIDTH, seed=position)
        return self.runtime.run("frame", Batch([self.slot], [position], [1]), {"x": x})

    def held_chunk(self):
        self.codec()
        held = self.codec()
        assert not held.ready()
        return held


def speak(speaker, wait):
    calls = []
    for position in range(30):
        if position % 3 == 0:
            calls.append(speaker.codec())
            if wait:
                calls[-1].result()
        calls.append(speaker.frame(position))
    return [call.result()["y"].tobytes() for call in calls]


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_overlapping_changes_no_bits(instruction_set, threads):
    overlapped = speak(Speaker(threads, instruction_set), wait=False)
    assert overlapped == speak(Speaker(1, instruction_set), wait=True)


def test_only_a_full_chunk_after_another_is_held_back():
    speaker = Speaker()
    sizes = [1, CHUNK, CHUNK, CHUNK, 2, CHUNK]
    assert [speaker.codec(steps).ready() for steps in sizes] == [1, 1, 0, 0, 1, 1]


def test_frames_finish_a_held_chunk():
    speaker = Speaker()
    held = speaker.held_chunk()
    for position in range(8):
        speaker.frame(position)
    assert held.run.done


def test_a_held_chunk_runs_alone_if_no_frame_comes():
    assert Speaker().held_chunk().ready()


def test_a_held_chunk_is_finished_before_its_slot_is_reused():
    expected = Speaker().held_chunk().result()["y"]
    speaker = Speaker()
    held = speaker.held_chunk()
    speaker.runtime.close(speaker.slot)
    speaker.runtime.open(64), speaker.runtime.open(64)
    assert held.result()["y"].tobytes() == expected.tobytes()


def test_a_frame_that_fails_leaves_the_held_chunk_whole():
    expected = Speaker().held_chunk().result()["y"]
    speaker = Speaker()
    held = speaker.held_chunk()
    with pytest.raises(ValueError, match="past the end"):
        speaker.frame(64)
    assert held.result()["y"].tobytes() == expected.tobytes()
