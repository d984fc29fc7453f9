"""Speaks the rows of a Ray dataset."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Unpack

import ray

from sonant.audio.encoding import Encoder
from sonant.audio.recordings import read_voice_clip
from sonant.engine.api import Engine
from sonant.engine.loading import load
from sonant.engine.request import Options, Request
from sonant.engine.results import Speech
from sonant.errors import InputError, SonantError
from sonant.server.cluster.placement import ON_HEAD, Keeper, or_raise, place

_ROW_OPTIONS = ("voice", "language", "seed", "instruction", "speed", "ref_text")
_RESULTS = {"audio": "large_binary", "audio_s": "float64", "reason": "string", "error": "string"}
_BATCH_ROWS = {0: 32, 1: 512}  # by GPUs


def speak_dataset(
    dataset: Any,
    model: str | None = None,
    *,
    format: str = "wav",
    workers: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    **options: Unpack[Options],
) -> Any:
    """A lazy dataset of the same rows, with `audio`, `audio_s`, `reason` and `error` added.

    Each row has a `text`. Its `voice`, `language`, `seed`, `instruction`, `speed` and `ref_text`,
    if it has them, override `options`. A row that fails has only an `error`.
    """
    Encoder(format, 24000).finish()  # Refuses a bad format before any model loads.
    if "text" not in (columns := dataset.columns() or ["text"]):
        raise InputError(f"the dataset needs a column named text, and has {', '.join(columns)}")
    placement = place(device, workers, threads)
    opener = partial(load, model, device=device, precision=precision, threads=placement.threads)
    keeper = ray.remote(Keeper).options(**ON_HEAD, max_restarts=-1).remote()
    return dataset.map_batches(
        _Speaker,
        fn_constructor_args=(opener, _portable(Request("", **options)), format, keeper),
        batch_format="pyarrow",
        batch_size=_BATCH_ROWS[placement.gpus],
        compute=ray.data.ActorPoolStrategy(size=placement.engines),
        # Half, or the engines would leave Ray no core for reading and writing the rows.
        num_cpus=(placement.threads or 1) / 2,
        num_gpus=placement.gpus,
    )


def _portable(request: Request) -> Request:
    """A recording on the caller's machine travels with the job."""
    voice = request.voice
    if isinstance(voice, str | os.PathLike) and Path(voice).is_file():
        try:
            return replace(request, voice=read_voice_clip(voice))
        except InputError:  # It may be a model's own voice file, which the workers will open.
            return request
    return request


class _Speaker:
    def __init__(
        self, opener: Callable[[], Engine], usual: Request, format: str, keeper: Any
    ) -> None:
        self._engine, self._usual, self._format = opener(), usual, format
        self._stored = lru_cache(64)(lambda name: ray.get(keeper.call.remote("find", name)))

    def __call__(self, table: Any) -> Any:
        import pyarrow

        wanted = [name for name in table.column_names if name in ("text", *_ROW_OPTIONS)]
        requests = [self._request(row) for row in table.select(wanted).to_pylist()]
        usable = [request for request in requests if isinstance(request, Request)]
        spoken = iter(self._engine.generate_batch(usable, return_exceptions=True))
        rows = [self._row(next(spoken) if isinstance(r, Request) else r) for r in requests]
        table = table.drop_columns([name for name in _RESULTS if name in table.column_names])
        for name, kind in _RESULTS.items():
            table = table.append_column(name, pyarrow.array([row.get(name) for row in rows], kind))
        return table

    def _request(self, row: Mapping[str, Any]) -> Request | SonantError:
        given = {key: value for key, value in row.items() if value not in (None, "")}
        try:
            request = replace(self._usual, **given | {"text": row["text"]})
            if isinstance(request.voice, str) and (found := or_raise(self._stored(request.voice))):
                return replace(request, voice=found)
        except SonantError as error:
            return error
        return request

    def _row(self, result: Speech | SonantError) -> dict[str, object]:
        if isinstance(result, SonantError):
            return {"error": str(result)}
        stats = result.stats
        return {
            "audio": result.encode(self._format),
            "audio_s": stats.audio_s,
            "reason": stats.reason,
        }
