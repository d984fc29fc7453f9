"""sonant on a Ray cluster: the server as Ray Serve replicas, and bulk jobs on Ray Data."""

import importlib.util

from sonant.errors import InputError

if importlib.util.find_spec("ray") is None:
    raise InputError("a cluster needs Ray; install sonant with its `ray` extra")

from sonant.server.cluster.bulk import speak_dataset
from sonant.server.cluster.replicas import application

__all__ = ["application", "speak_dataset"]
