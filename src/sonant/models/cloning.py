"""What families that clone share."""

import logging
from typing import Any

import numpy as np

from sonant.audio.recordings import Recording, cut_at_pause
from sonant.errors import VoiceError

_log = logging.getLogger("sonant")


def fitted_clip(
    clip: Recording, longest_s: int, *, raw: bool, advice: str = "a shorter one clones better"
) -> Recording:
    """For a family that uses the transcript, which no longer holds once speech is cut."""
    if raw and clip.seconds > longest_s:
        raise VoiceError(
            f"{clip.name} lasts {clip.seconds:.1f} s, which is too long: a raw request takes at "
            f"most {longest_s}; use a shorter recording"
        )
    cut = cut_at_pause(clip, longest_s)
    if clip.text and not cut.text:
        _log.warning(
            "%s is over %d s, so it is cut and cloned without its transcript; %s",
            *(clip.name, longest_s, advice),
        )
    return cut


def example_voice(rate: int) -> dict[str, Any]:
    """`Model.example` for a model that speaks only with a recording."""
    moments = np.arange(3 * rate) / rate
    buzz = (130 * moments % 1 - 0.5) * np.sin(9 * moments) / 3
    return {"voice": (buzz, rate), "ref_text": "A few words."}
