"""The part of a take's key that release 0.1.0 derived from the engine's internals.

Takes stored by that release are found only while these bytes stay exactly the same.
"""

from dataclasses import replace

import numpy as np

from sonant.engine.core import Engine
from sonant.engine.request import Request

_PROBE = "A quick sample, just to see how the voice begins."


def released_manner(engine: Engine, request: Request) -> bytes:
    """The request's settings as text, then the model's inputs for a fixed sentence."""
    probe = engine._utterance(
        replace(request, text=_PROBE, seed=0, normalize=False, pronunciations=None)
    )
    take = probe.first_take()
    segments = [*(take.prefix.segments() if take.prefix else ()), *take.prompt]
    parts = [repr((probe._style, request.speed or 1.0)).encode()]
    for inputs in [*(segment.inputs for segment in segments), take.feed]:
        parts += [np.asarray(inputs[name]).tobytes() for name in sorted(inputs)]
    return b"".join(parts)
