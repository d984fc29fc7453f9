"""The server's application, in Ray Serve replicas."""

import logging
import signal
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve

from sonant.errors import InputError, ModelError
from sonant.server.app import create_app
from sonant.server.cluster.placement import ON_HEAD, Keeper, Placement, or_raise, place
from sonant.server.config import Config, read_config
from sonant.server.errors import log
from sonant.server.ports import warn_if_open
from sonant.server.service import Service
from sonant.server.settings import Settings

_NAME = "sonant"
# Replicas refuse overload themselves, and an idle socket counts as a request to Ray.
_MAX_ONGOING = 100_000
# Ray's access log holds paths, which can hold users' text.
_LOGGING = {"enable_access_log": False}


class _Replica:
    """Ray sends it requests only once it is built, and so warm."""

    async def __init__(self, settings: Settings, keeper: Any) -> None:  # type: ignore[misc]
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        self._keeper, restarted = keeper, await keeper.has_served.remote()
        self._service = Service(settings, self._store, restarted=restarted)
        await self._service.start()
        await keeper.note_serving.remote()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def _store(self, function: str, *arguments: Any, **options: Any) -> Any:
        return or_raise(await self._keeper.call.remote(function, *arguments, **options))


def application(args: Mapping[str, Any]) -> Any:
    """Builds the Serve application from the `args` of a Serve config file."""
    config = read_config(args)
    return _bind(config, _place(config))


def run(address: str, config: Config) -> None:
    """Deploys on a running cluster, and on a signal drains the replicas and removes them."""
    warn_if_open(settings := config.settings())
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot join a Ray cluster at {address!r}: {error}") from None
    placement, port, stop = _place(config), config.port, threading.Event()
    serve.start(http_options={"host": settings.host, "port": port}, logging_config=_LOGGING)
    try:
        _deploy(_bind(config, placement))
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


def _place(config: Config) -> Placement:
    if config.wyoming is not None or config.workers:
        raise InputError("Ray serves neither --wyoming nor --workers; use --replicas")
    return place(config.device or "auto", config.replicas, config.threads)


def _bind(config: Config, placement: Placement) -> Any:
    settings = config.settings(placement.threads)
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
    return replica.bind(settings, keeper.bind())
