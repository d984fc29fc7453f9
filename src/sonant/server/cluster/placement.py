"""How many engines a cluster gets, and where its stored voices are kept."""

import logging
from dataclasses import dataclass
from typing import Any

import ray

from sonant.errors import InputError, SonantError
from sonant.server.catalog import local_store
from sonant.server.errors import request_id, withhold_request_values

# Ray gives the head node this resource.
ON_HEAD = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}


@dataclass(frozen=True)
class Placement:
    engines: int
    threads: int | None
    gpus: int  # for each engine


def place(device: str, engines: int | None, threads: int | None) -> Placement:
    """One engine for each GPU or, without any, for each node."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if device == "cuda" or (device == "auto" and gpus):
        if not gpus and not engines:
            raise InputError("the cluster has no GPU; if it scales up, say how many you want")
        return Placement(engines or gpus, threads, 1)
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    cores = [count for count in nodes if count] or [1]
    engines = engines or len(cores)
    on_one_node = -(-engines // len(cores))
    return Placement(engines, threads or max(min(cores) // on_one_node, 1), 0)


class Keeper:
    """Runs `sonant.voices` on the head node, so that every engine sees the same voices."""

    def __init__(self) -> None:
        self._has_served = False
        logging.getLogger("sonant").addFilter(withhold_request_values)

    async def has_served(self) -> bool:
        return self._has_served

    async def note_serving(self) -> None:
        self._has_served = True

    async def call(self, function: str, *arguments: Any, **options: Any) -> Any:
        request_id.set("voices")
        try:
            return await local_store(function, *arguments, **options)
        except SonantError as error:
            return error  # Raised here, it would arrive with a traceback in its message.


def or_raise(result: Any) -> Any:
    if isinstance(result, SonantError):
        raise result
    return result
