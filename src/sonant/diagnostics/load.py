"""Clients that ask for speech, and what they experience."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import numpy as np

from sonant.engine.core.messages import PLAYBACK_DELAY_S

_FRAME_S = 0.08
_CHARACTERS_PER_S = 14
_PROSE = (
    "When the rain had gone we took the old road down to the sea, past the mill and the long "
    "stone wall, and sat on the sand to wait for the boats to come home"
)

# From a text and a count of frames to the seconds of audio in each chunk.
Speak = Callable[[str, int], AsyncIterator[float]]


@dataclass
class Experience:
    first_audio_s: list[float] = field(default_factory=list)
    audio_s: float = 0.0
    underruns: int = 0

    def first_audio_ms(self, percentile: float) -> float:
        return 1e3 * float(np.percentile(self.first_audio_s, percentile))

    async def listen(self, chunks: AsyncIterator[float]) -> float:
        """Takes in one reply, and returns the time at which it would finish playing."""
        asked_at, runs_dry_at = time.monotonic(), None
        async for seconds in chunks:
            now = time.monotonic()
            if runs_dry_at is None:
                self.first_audio_s.append(now - asked_at)
                runs_dry_at = now + PLAYBACK_DELAY_S
            self.underruns += now > runs_dry_at
            runs_dry_at = max(runs_dry_at, now) + seconds
            self.audio_s += seconds
        return runs_dry_at or asked_at


def typical_request(chance: random.Random) -> tuple[str, int]:
    """A text, and the 5 to 10 s that it takes to say, in frames."""
    seconds = chance.uniform(5, 10)
    text = _PROSE[: int(seconds * _CHARACTERS_PER_S)].rpartition(" ")[0].rstrip(",")
    return f"{text}.", round(seconds / _FRAME_S)


async def run_clients(speak: Speak, clients: int, seconds: float, *, listen: bool) -> Experience:
    """Each asks again when its last reply has arrived or, if it is to `listen`, has played."""
    experience, until = Experience(), time.monotonic() + seconds

    async def client(chance: random.Random) -> None:
        if listen:  # People do not all start in the same instant.
            await asyncio.sleep(chance.uniform(0, min(5, seconds / 2)))
        while True:
            played_at = await experience.listen(speak(*typical_request(chance)))
            if listen:
                await asyncio.sleep(min(played_at, until) - time.monotonic())
            if time.monotonic() >= until:
                return

    await asyncio.gather(*(client(random.Random(index)) for index in range(clients)))
    return experience
