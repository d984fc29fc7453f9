"""From a model's name to a warm engine."""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any

from sonant.backends import open_backend, warn_of_fallback
from sonant.backends.base import Backend
from sonant.engine.api import Engine
from sonant.engine.introspection import loaded_model
from sonant.engine.request import check_number
from sonant.errors import DownloadError, InputError
from sonant.models import registry
from sonant.models.base import Model
from sonant.weights.precision import Precision, parse_precision

_WARM_UP_TEXT = "Warming up for 1 second."
_WARM_UP_FRAMES = 3


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    max_requests: int | None = None,
    kv_memory_mb: float | None = None,
    options: Mapping[str, object] | None = None,
    warm_up: bool = True,
) -> Engine:
    """Loads a model and warms it up, so that the first request is as fast as the rest.

    `model` is `family[:variant]`, `tiny`, a hub id or a folder. With none, it is `pocket-tts`, or
    `tiny` if that cannot be had. Past `max_requests` open calls, another raises OverloadedError.
    `options` sets the defaults of one family's own settings. Without `warm_up` it is ready sooner.
    """
    if not isinstance(model, str | os.PathLike | None):
        raise InputError(f"model must be a name or a path, not {type(model).__name__}")
    if not isinstance(options, Mapping | None):
        raise InputError("options must be a dict")
    find = partial(registry.load_model, model, options or {})
    engine = open_engine(find, device, precision, threads, max_requests, kv_memory_mb)
    if warm_up:
        _warm_up(engine)
    return engine


def open_engine(
    find: Callable[[], Model[Any]],
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    max_requests: int | None = None,
    kv_memory_mb: float | None = None,
) -> Engine:
    check_number("max_requests", max_requests, Integral, 1, 4096)
    check_number("kv_memory_mb", kv_memory_mb, Real, 1, 2**24)
    model, backend, formats = open_model(find, device, precision, threads)
    kv_bytes = None if kv_memory_mb is None else math.ceil(kv_memory_mb * 1e6)
    try:
        return Engine(model, backend, formats, int(max_requests or backend.max_requests), kv_bytes)
    except Exception as error:  # The model may not fit, or Triton may find no C compiler.
        if device != "auto" or backend.name == "cpu":
            raise
        warn_of_fallback(error)
    return open_engine(lambda: model, "cpu", precision, threads, max_requests, kv_memory_mb)


def open_model(
    find: Callable[[], Model[Any]], device: str, precision: str, threads: int | None
) -> tuple[Model[Any], Backend, Precision]:
    """Settings are checked before `find` is called, since that may download gigabytes."""
    check_number("threads", threads, Integral, 1, 1024)
    backend = open_backend(device, threads and int(threads))
    parse_precision(precision, auto="fp32", fast_codec="fp32")  # Only to refuse a bad one early.
    model = find()
    programs = model.programs.values()
    auto, fast_codec = backend.precision_for(programs), backend.fast_codec(programs)
    formats = parse_precision(precision, auto=auto, fast_codec=fast_codec)
    return model, backend, formats


def warm_up(engine: Engine) -> None:
    loaded = loaded_model(engine)
    runtime = loaded.call(lambda scheduler: scheduler.runtime)
    loaded.core.run(runtime.prepare(engine.max_requests))
    example = loaded.model.example()
    # The caller may never ask for the default voice, so its absence is no reason to fail.
    with suppress(DownloadError, InputError):
        list(engine.stream(_WARM_UP_TEXT, seed=0, max_frames=_WARM_UP_FRAMES, **example))


_warm_up = warm_up  # `load` has an argument of the same name.
