"""Gets engines ready to serve, in the process that owns the device. Everything here blocks."""

import ctypes
import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase
from typing import Any, NamedTuple

from sonant.backends.graph import resources
from sonant.engine.api import Engine, describe_model
from sonant.engine.introspection import loaded_model, model_of
from sonant.engine.loading import open_engine, open_model, warm_up
from sonant.engine.results import ModelInfo, Stats
from sonant.errors import DownloadError, InputError
from sonant.models import registry
from sonant.models.base import Model
from sonant.server.admission import streams_at
from sonant.weights.checkpoint import Matrix
from sonant.weights.precision import Precision

_PACE_TEXT, _PACE_FRAMES = "Finding the pace here.", 16
_WORTH_ANOTHER_ROUND = 1.5


class ModelSummary(NamedTuple):
    """What stays known of a model while it is not loaded."""

    info: ModelInfo
    weight_bytes: float


@dataclass(frozen=True)
class ModelSource:
    """Calling it opens the engine."""

    model: str | None
    options: Mapping[str, object]
    device: str
    precision: str
    threads: int | None
    max_requests: int | None
    random_weights: bool

    def __call__(self) -> Engine:
        return open_engine(self._find, self.device, self.precision, self.threads, self.max_requests)

    def describe(self) -> ModelSummary:
        """Downloads the model if need be, but reads none of its weights."""
        model, backend, precision = open_model(
            self._find, self.device, self.precision, self.threads
        )
        info = describe_model(model, backend, precision, self.max_requests or backend.max_requests)
        return ModelSummary(info, _weight_bytes(model, precision))

    def _find(self) -> Model[Any]:
        loader = registry.load_random if self.random_weights else registry.load_model
        return loader(self.model, self.options)


class Loaded(NamedTuple):
    summary: ModelSummary
    rate: float
    # In another process, this is the path of a socket at which the engine's core is served.
    engine: Engine | str


class Engines:
    """The loaded engines, each under a number of the caller's."""

    def __init__(self) -> None:
        self._engines: dict[int, Engine] = {}

    def describe(self, source: ModelSource) -> ModelSummary:
        return source.describe()

    def load(self, number: int, source: Callable[[], Engine], full: bool) -> Loaded:
        """The rate is measured with a `full` device, or else with one stream."""
        with ExitStack() as on_failure:
            engine = on_failure.enter_context(source())
            warm_up(engine)
            rate = _measure_rate(engine, full)
            on_failure.pop_all()
        self._engines[number] = engine
        size = _weight_bytes(model_of(engine), loaded_model(engine).precision)
        return Loaded(ModelSummary(engine.info, size), rate, engine)

    def unload(self, number: int) -> None:
        if engine := self._engines.pop(number, None):
            engine.close()
            del engine
            gc.collect()
            return_memory()


def return_memory() -> None:
    """Gives what has been freed back to the system."""
    with suppress(OSError, AttributeError, TypeError):  # Only glibc has this, or needs it.
        ctypes.CDLL(None).malloc_trim(0)


def device_rate(info: ModelInfo, runs: Sequence[Stats]) -> float | None:
    """Seconds of audio for each second of the device, at the batch size that these met."""
    frames = sum(run.frames for run in runs)
    seconds = sum(sum(run.stages.values()) for run in runs)
    return frames * info.frame_s / seconds if frames and seconds else None


def _weight_bytes(model: Model[Any], precision: Precision) -> float:
    """A format's name ends in its bits, and the scales of integer formats are left out."""
    return sum(
        each.outputs
        * each.taps
        * each.inputs
        * int(precision.of(each.part).lstrip(ascii_lowercase))
        / 8
        for each in resources(model.programs.values(), Matrix)
    )


def _measure_rate(engine: Engine, full: bool) -> float:
    """Runs as many streams as seem to fit, until that stops growing. A round lasts about 1 s."""
    streams, rate, example = 1, 0.0, model_of(engine).example()
    run = partial(engine.stream, _PACE_TEXT, max_frames=_PACE_FRAMES, **example)
    with suppress(DownloadError, InputError):  # As in warming up, there may be no default voice.
        while True:
            together = [run() for _ in range(streams)]
            for stream in together:
                for _ in stream:
                    pass
            rate = max(rate, device_rate(engine.info, [each.stats for each in together]) or 0)
            fitting = min(streams_at(rate), engine.max_requests)
            if (
                not full
                or fitting == engine.max_requests
                or fitting < _WORTH_ANOTHER_ROUND * streams
            ):
                break
            streams = fitting
    return rate
