"""sonant on a Ray cluster: the server as Ray Serve replicas, and bulk jobs on Ray Data."""

import importlib.util

from sonant.errors import InputError

if importlib.util.find_spec("ray") is None:
    raise InputError("a cluster needs Ray, which the `ray` extra has: pip install 'sonant[ray]'")

from sonant.server.cluster.bulk import speak_dataset
from sonant.server.cluster.replicas import application

__all__ = ["application", "speak_dataset"]
