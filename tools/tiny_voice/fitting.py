"""The training loop, which runs for a fixed wall time."""

import random
import time

import numpy as np
import torch
from device import graphed

_START = time.time()
_WARM_UP_STEPS = 200
_DECAY_SHARE = 0.6
_REPORTS = 12


def log(*words):
    print(f"[{time.time() - _START:4.0f}s]", *words, flush=True)


def fit(name, seconds, rate, optimisers, steps, odds=None, save=None):
    """Each of `steps` updates the weights and returns its losses. They take turns by `odds`."""
    torch.backends.cudnn.benchmark = True
    replays = [graphed(step) for step in steps]
    log(name, "compiled")
    start, count, recent, reported = time.time(), 0, [], 0
    while (done := (time.time() - start) / seconds) < 1:
        count += 1
        for optimiser in optimisers:
            optimiser.rate.fill_(
                rate * min(count / _WARM_UP_STEPS, 1, (1.01 - done) / _DECAY_SHARE)
            )
        recent.append(random.choices(replays, odds)[0]().detach().clone())
        if count % 10 == 0:
            assert recent[-1].isfinite().all(), f"{name} diverged at step {count}"
        if done * _REPORTS > reported + 1:
            log(name, count, np.round(torch.stack(recent).mean(0).tolist(), 4))
            recent, reported = [], reported + 1
            if save:
                save()
    torch.backends.cudnn.benchmark = False
    log(name, "done after", count, "steps")
