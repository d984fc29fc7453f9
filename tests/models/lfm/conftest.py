from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest

import sonant
from sonant.models.lfm.answer import LfmAnswer
from tests.models.lfm import checkpoints
from tests.models.lfm.cases import END


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """The narrow checkpoint of generation 2 or 3."""
    writers = {2: checkpoints.write_lfm2, 3: checkpoints.write_lfm3}
    return cache(lambda generation: writers[generation](tmp_path_factory.mktemp("lfm")))


@pytest.fixture(scope="package")
def engines(folder):
    with ExitStack() as stack:

        @cache
        def load(generation, device):
            settings = {"precision": "fp32", "threads": 1, "max_requests": 24, "kv_memory_mb": 64}
            return stack.enter_context(sonant.load(folder(generation), device=device, **settings))

        yield lambda generation, device="cpu": load(generation, device)


@pytest.fixture(params=[2, 3])
def generation(request):
    return request.param


@pytest.fixture
def engine(engines, generation):
    return engines(generation)


@pytest.fixture
def tokens(generation):
    return {2: checkpoints.LFM2_TOKENS, 3: checkpoints.LFM3_TOKENS}[generation]


class Script:
    """`forced` replaces what a step of any answer drew: with a token, a frame or an end frame.
    `steps` logs what each was then seen to draw."""

    def __init__(self):
        self.forced, self.steps = {}, []

    def observe(self, answer, index, frame):
        if (forced := self.forced.get(index)) is not None:
            end_frame = np.full_like(frame, answer._vocabulary.end_code)
            frame = end_frame if forced is END else np.atleast_1d(forced)
            assert (len(frame) > 1) == (answer.head == "head"), f"step {index} is of the other kind"
        self.steps.append(frame)
        return frame

    @property
    def kinds(self):
        """t for a token and a for a frame."""
        return "".join("ta"[len(step) > 1] for step in self.steps)


@pytest.fixture
def script(monkeypatch):
    script, observe = Script(), LfmAnswer.observe

    def scripted(answer, index, frame, signals):
        return observe(answer, index, script.observe(answer, index, frame), signals)

    monkeypatch.setattr(LfmAnswer, "observe", scripted)
    return script
