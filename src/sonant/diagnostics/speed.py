"""Times an engine through its public API."""

import asyncio
import ctypes
import re
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from sonant.diagnostics.floor import floor_seconds, raised_to_run
from sonant.diagnostics.load import run_clients
from sonant.engine.api import Engine
from sonant.engine.introspection import loaded_model, model_of
from sonant.engine.loading import warm_up
from sonant.engine.results import Stats

TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back home to sleep."
_FRAMES = 100
MEAN_STEPS_TAKEN = _FRAMES / 2


def measure(
    open_engine: Callable[[], Engine], streams: int, seconds: float, *, listen: bool = False
) -> dict[str, Any]:
    began = time.monotonic()
    with open_engine() as engine:
        warm_up(engine)
        report: dict[str, Any] = {
            "model": engine.name,
            "device": engine.info.hardware,
            "precision": engine.precision,
            "streams": streams,
            "load_s": time.monotonic() - began,
        }
        alone = streams == 1 and not listen
        report |= _alone(engine, seconds) if alone else _together(engine, streams, seconds, listen)
        report["peak_mb"] = peak_mb()  # Before the buffer that measures bandwidth counts too.
        # A batch shares its reads, so only one stream's times say anything of the memory.
        report |= _floor(engine, report["stage_ms_per_frame"] if streams == 1 else {})
    return {key: _rounded(value) for key, value in report.items()}


def peak_mb() -> float:
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS, whose second word is the peak working set. -1 is this process.
        counters = (ctypes.c_uint64 * 9)()
        ctypes.windll.psapi.GetProcessMemoryInfo(
            ctypes.c_void_p(-1), counters, ctypes.sizeof(counters)
        )
        return int(counters[1]) / 1e6
    import resource

    status = Path("/proc/self/status")
    # Linux's ru_maxrss starts from the parent's peak.
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(found[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _alone(engine: Engine, seconds: float) -> dict[str, Any]:
    runs, first_audio_s = list[Stats](), []
    until, example = time.monotonic() + seconds, model_of(engine).example()
    while not runs or time.monotonic() < until:
        asked_at = time.monotonic()
        stream = engine.stream(TEXT, seed=len(runs), max_frames=_FRAMES, **example)
        next(stream, None)
        first_audio_s.append(time.monotonic() - asked_at)
        for _ in stream:
            pass
        runs.append(stream.stats)
    return {
        "requests": len(runs),
        "ms_per_frame": 1e3 * statistics.median(run.wall_s / max(run.frames, 1) for run in runs),
        "first_audio_ms": 1e3 * statistics.median(first_audio_s),
        "audio_s_per_s": statistics.median(run.audio_s / run.wall_s for run in runs),
        "stage_ms_per_frame": _stages(runs),
    }


def _together(engine: Engine, streams: int, seconds: float, listen: bool) -> dict[str, Any]:
    runs, seeds, example = list[Stats](), count(), model_of(engine).example()

    async def speak(text: str, frames: int) -> AsyncIterator[float]:
        async with engine.astream(text, seed=next(seeds), max_frames=frames, **example) as stream:
            async for chunk in stream:
                yield len(chunk) / engine.sample_rate
        runs.extend(filter(None, [stream.stats]))

    began = time.monotonic()
    experience = asyncio.run(run_clients(speak, streams, seconds, listen=listen))
    wall_s = time.monotonic() - began
    return {
        "requests": len(runs),
        "ms_per_frame": 1e3 * statistics.median(run.wall_s / max(run.frames, 1) for run in runs),
        "first_audio_ms": experience.first_audio_ms(50),
        "first_audio_ms_p95": experience.first_audio_ms(95),
        "underruns": experience.underruns,
        "audio_s_per_s": experience.audio_s / wall_s,
        "stage_ms_per_frame": _stages(runs),
    }


def _stages(runs: Sequence[Stats]) -> dict[str, float]:
    frames = max(sum(run.frames for run in runs), 1)
    return {name: 1e3 * sum(run.stages[name] for run in runs) / frames for name in runs[0].stages}


def _floor(engine: Engine, stage_ms: Mapping[str, float]) -> dict[str, Any]:
    loaded = loaded_model(engine)
    floor_at = partial(
        floor_seconds, loaded.model.programs, loaded.precision, MEAN_STEPS_TAKEN, loaded.backend
    )
    rates = loaded.core.call(loaded.backend.measure_rates)
    took = {stage: ms / 1e3 for stage, ms in stage_ms.items()}
    parts = floor_at(rates := raised_to_run(rates, floor_at(rates), took))
    return {
        "floor_ms_per_frame": 1e3 * sum(parts.values()),
        "floor_stage_ms": {name: 1e3 * value for name, value in parts.items()},
        "read_gb_per_s": rates.bytes_per_s / 1e9,
        "fp32_gmac_per_s": rates.multiply_adds_per_s / 1e9,
    }


def _rounded(value: object) -> object:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return round(value, 3) if isinstance(value, float) else value
