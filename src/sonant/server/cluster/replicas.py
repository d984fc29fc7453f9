"""The server's application, in Ray Serve replicas."""

import logging
import signal
import threading
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve

from sonant.engine.api import Engine
from sonant.engine.loading import load
from sonant.errors import InputError, ModelError
from sonant.server.app import create_app
from sonant.server.cluster.placement import ON_HEAD, Keeper, Placement, or_raise, place
from sonant.server.errors import log
from sonant.server.running import warn_if_open
from sonant.server.service import Service
from sonant.server.settings import Settings

_NAME = "sonant"
# Replicas refuse overload themselves, and an idle socket counts as a request to Ray.
_MAX_ONGOING = 100_000
# Ray's access log holds paths, which can hold users' text.
_LOGGING = {"enable_access_log": False}
_LOAD_ARGUMENTS = ("model", "device", "precision", "options")

# Takes `threads`.
Opener = Callable[..., Engine]


class _Replica:
    """Ray sends it requests only once it is built, and so warm."""

    async def __init__(self, opener: Opener, settings: Settings, keeper: Any) -> None:  # type: ignore[misc]
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        self._keeper, self._service = keeper, Service(opener, settings, self._store)
        await self._service.start()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def _store(self, function: str, *arguments: Any, **options: Any) -> Any:
        return or_raise(await self._keeper.call.remote(function, *arguments, **options))


def application(args: Mapping[str, Any]) -> Any:
    """Builds the Serve application from the `args` of a Serve config file."""
    settings = {field.name for field in fields(Settings)}
    known = sorted({*settings, *_LOAD_ARGUMENTS, "replicas", "threads"})
    if unknown := args.keys() - set(known):
        raise InputError(f"{min(unknown)!r} is not an argument; choose from {', '.join(known)}")
    chosen = {key: args[key] for key in args.keys() & settings}
    loading = {key: args[key] for key in args.keys() & {*_LOAD_ARGUMENTS, "max_requests"}}
    placement = place(args.get("device", "auto"), args.get("replicas"), args.get("threads"))
    return _bind(partial(load, **loading), Settings(**chosen), placement)


def run(
    address: str,
    opener: Opener,
    settings: Settings,
    port: int,
    placing: Callable[[], Placement],
) -> None:
    """Deploys on a running cluster, and on a signal drains the replicas and removes them."""
    log.setLevel(logging.INFO)
    warn_if_open(settings)
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot join a Ray cluster at {address!r}: {error}") from None
    placement, stop = placing(), threading.Event()
    serve.start(http_options={"host": settings.host, "port": port}, logging_config=_LOGGING)
    try:
        _deploy(_bind(opener, settings, placement))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        log.info("serving at http://%s:%d, on %d replicas", settings.host, port, placement.engines)
        stop.wait()
    finally:
        serve.delete(_NAME)


def _deploy(bound: Any) -> None:
    try:
        serve.run(bound, name=_NAME)
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise ModelError(f"the replicas did not start: {cause}") from None


def _bind(opener: Opener, settings: Settings, placement: Placement) -> Any:
    if settings.engine_process is None:
        settings = replace(settings, engine_process=bool(placement.gpus))
    shared = {"max_ongoing_requests": _MAX_ONGOING, "logging_config": _LOGGING}
    keeper = serve.deployment(Keeper, name="voices", ray_actor_options=ON_HEAD, **shared)
    replica = serve.deployment(
        serve.ingress()(_Replica),
        name="speech",
        num_replicas=placement.engines,
        ray_actor_options={"num_cpus": placement.threads or 1, "num_gpus": placement.gpus},
        graceful_shutdown_timeout_s=settings.drain,
        max_constructor_retry_count=3,
        **shared,
    )
    return replica.bind(partial(opener, threads=placement.threads), settings, keeper.bind())
