from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest

import sonant
from sonant.models import registry
from sonant.models.lfm.decoding import LfmStopRule
from tests.models.lfm import checkpoints
from tests.models.lfm.cases import END
from tests.support.actor import Actor
from tests.support.scripted import Watched, scripted_engine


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


@pytest.fixture
def watched(folder, generation):
    backend = Watched()
    with scripted_engine(registry.load_model(folder(generation), {}), backend) as engine:
        yield engine, backend


@pytest.fixture
def actor():
    with Actor() as actor:
        yield actor


class Script:
    """`forced` replaces what a step of any answer drew: with a token, a frame or an end frame.
    `steps` logs what each was then seen to draw."""

    def __init__(self):
        self.forced, self.steps = {}, []

    def observe(self, rule, index, frame):
        if (forced := self.forced.get(index)) is not None:
            forced = np.full_like(frame, rule._vocabulary.end_code) if forced is END else forced
            assert np.size(forced) == len(frame), f"step {index} is of the other kind"
            frame[:] = forced
        self.steps.append(frame)

    @property
    def kinds(self):
        """t for a token and a for a frame."""
        return "".join("ta"[len(step) > 1] for step in self.steps)


@pytest.fixture
def script(monkeypatch):
    script, check = Script(), LfmStopRule.check

    def scripted(rule, slots, steps, limits, outputs):
        for step, frame in zip(steps, outputs["frame"], strict=True):
            if frame.dtype.kind == "i":
                script.observe(rule, step, frame)
        return check(rule, slots, steps, limits, outputs)

    monkeypatch.setattr(LfmStopRule, "check", scripted)
    return script
