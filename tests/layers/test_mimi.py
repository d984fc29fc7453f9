import numpy as np
import pytest

from sonant.backends.base import Batch, Capacity
from sonant.weights.checkpoint import Checkpoint
from sonant.weights.precision import Precision
from tests.layers.mimi_case import AUDIO, BOOKS, CODES, LENGTHS, RECORDED, SHAPE
from tests.support.devices import DEVICES, backend_for
from tests.support.measures import decibels

FP32 = Precision()


def run_in_chunks(device, program, w, inputs, steps, chunk, precision=FP32):
    backend = backend_for(None if device == "cpu" else device)
    runtime = backend.load({"it": program}, w.origin, precision, Capacity(1, 1 << 20, batch=1))
    slot, results = runtime.open(64), []
    for start in range(0, steps, chunk):
        part = {
            name: inputs[name].reshape(steps, -1)[start : start + chunk].reshape(-1, value.channels)
            for name, value in program.inputs.items()
        }
        batch = Batch([slot], [start], [min(chunk, steps - start)])
        results.append(runtime.run("it", batch, part).result())
    return {name: np.concatenate([result[name] for result in results]) for name in program.outputs}


@pytest.mark.parametrize("device", DEVICES)
def test_clips_of_every_length_get_the_codes_that_transformers_gives(device):
    encoder = SHAPE.encoder(w := Checkpoint.random("a narrow Mimi"), BOOKS)

    def run(inputs, steps):
        return run_in_chunks(device, encoder.program, w, inputs, steps, 2)

    codes = [encoder.codes(AUDIO[:length], run) for length in LENGTHS]
    assert np.array_equal(np.concatenate(codes), np.load(RECORDED)["codes"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("chunk", [1, 4])
def test_streamed_audio_matches_transformers(chunk, device):
    program = SHAPE.decoder(w := Checkpoint.random("a narrow Mimi"), BOOKS)
    audio = run_in_chunks(device, program, w, {"frame": CODES}, len(CODES), chunk)["audio"]
    assert decibels(audio.ravel(), np.load(RECORDED)["audio"]) > 80
