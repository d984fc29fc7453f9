"""Warnings for a recording that can be cloned, but will clone badly."""

import logging

from sonant.audio.recordings import Recording, speech_level, speech_seconds
from sonant.models import registry
from sonant.text.duration import speaking_seconds
from sonant.voices.names import key

_QUIET_DB = -40
# No one speaks this many times faster or slower than the ordinary pace.
_PACE_FACTOR = 2.5
_SLACK_S = 1
_log = logging.getLogger("sonant")


def warn_if_quiet(clip: Recording) -> None:
    if (level := speech_level(clip)) < _QUIET_DB:
        _log.warning(
            "%s is very quiet (speech at %.0f dBFS), and its clone may be quiet or noisy; "
            "record closer to the microphone, or raise the gain",
            *(clip.name, level),
        )


def warn_if_transcript_misfits(clip: Recording) -> None:
    """A model that continues a transcript would repeat or skip the difference."""
    if not clip.text:
        return
    needed_s, spoken_s = speaking_seconds(clip.text), speech_seconds(clip)
    too_long = needed_s > _PACE_FACTOR * clip.seconds + _SLACK_S
    if too_long or spoken_s > _PACE_FACTOR * needed_s + _SLACK_S:
        _log.warning(
            "the transcript takes about %.0f s to say, but %s has %.0f s of speech; give exactly "
            "what it says, or no transcript",
            *(needed_s, clip.name, spoken_s),
        )


def warn_if_preset(name: str) -> None:
    families = [
        family.name
        for family in registry.families()
        if any(key(name) in map(key, variant.presets) for variant in family.variants.values())
    ]
    if families:
        _log.warning(
            "%r now means this recording, and hides the preset of that name in %s; to keep the "
            "preset, remove the voice and add it under another name",
            *(name, " and ".join(families)),
        )
