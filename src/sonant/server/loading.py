"""Gets an engine ready to serve, and finds out what it can do. Everything here blocks."""

import ctypes
import gc
import importlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from sonant.engine.api import Engine
from sonant.engine.introspection import model_of
from sonant.engine.loading import warm_up
from sonant.engine.results import Stats
from sonant.errors import DownloadError, InputError
from sonant.server.seats import seats_at
from sonant.server.settings import Settings

Opener = Callable[[], Engine]

_PACE_TEXT, _PACE_FRAMES = "Finding the pace here.", 16
_WORTH_ANOTHER_ROUND = 1.5


@dataclass(frozen=True)
class Facts:
    """What stays known of a model while it is unloaded."""

    name: str
    sample_rate: int
    frame_s: float
    voices: Sequence[str]
    languages: Sequence[str]
    device: str
    precision: str
    max_requests: int
    listens: bool
    takes_instructions: bool

    def rate(self, runs: Sequence[Stats]) -> float | None:
        """Seconds of audio for each second of the device, at the batch size that these met."""
        frames = sum(run.frames for run in runs)
        seconds = sum(sum(run.stages.values()) for run in runs)
        return frames * self.frame_s / seconds if frames and seconds else None


def load(open_engine: Opener, settings: Settings, measure: bool) -> tuple[Engine, Facts, float]:
    """Last comes the device's rate, or 0 if it is not to be measured."""
    with ExitStack() as on_failure:
        engine = on_failure.enter_context(open_engine())
        warm_up(engine)
        _check_defaults(engine, settings)
        facts = _facts(engine)
        rate = _measure_rate(engine, facts) if measure else 0
        on_failure.pop_all()
    return engine, facts, rate


def import_codecs() -> None:
    with suppress(InputError):  # PyAV loads too slowly for a request to wait on it.
        importlib.import_module("sonant.audio.ffmpeg")


def return_memory() -> None:
    gc.collect()
    with suppress(OSError, AttributeError, TypeError):  # Only glibc has this, or needs it.
        ctypes.CDLL(None).malloc_trim(0)


def _measure_rate(engine: Engine, facts: Facts) -> float:
    """Runs as many streams as seem to fit, until that stops growing. A round lasts about 1 s."""
    streams, rate, example = 1, 0.0, model_of(engine).example()
    with suppress(DownloadError, InputError):  # As in warming up, there may be no default voice.
        while True:
            rate = max(rate, facts.rate(_run_together(engine, streams, example)) or 0)
            fitting = min(seats_at(rate), engine.max_requests)
            if fitting == engine.max_requests or fitting < _WORTH_ANOTHER_ROUND * streams:
                break
            streams = fitting
    return rate


def _run_together(engine: Engine, count: int, example: dict[str, Any]) -> list[Stats]:
    streams = [engine.stream(_PACE_TEXT, max_frames=_PACE_FRAMES, **example) for _ in range(count)]
    for stream in streams:
        for _ in stream:
            pass
    return [stream.stats for stream in streams]


def _check_defaults(engine: Engine, settings: Settings) -> None:
    """A bad flag should stop the server, not fail each request. This prepares the voices too."""
    if any(value not in (None, True) for value in settings.defaults.values()):
        example = {} if settings.defaults.get("voice") else model_of(engine).example()
        given: dict[str, Any] = {k: v for k, v in settings.defaults.items() if v is not None}
        engine.stream("", **example | given).close()
    for voice in settings.aliases.values():
        engine.stream("", voice=voice).close()


def _facts(engine: Engine) -> Facts:
    return Facts(
        engine.name,
        engine.sample_rate,
        engine.info.frame_s,
        engine.voices,
        engine.languages,
        engine.device,
        engine.precision,
        engine.max_requests,
        engine.listens,
        engine.info.takes_instruction,
    )
