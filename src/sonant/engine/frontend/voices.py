"""Turns what a caller names as a voice into the model's own form, and remembers recent ones."""

import difflib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sonant import voices as stored
from sonant.audio.recordings import Recording, read_voice_clip
from sonant.engine.core.prefix_cache import PREFIXES
from sonant.engine.request import Request
from sonant.errors import ModelError, VoiceError
from sonant.models.base import Encode, Model, VoiceSource
from sonant.storage import user_path
from sonant.text import language_code
from sonant.voices.checks import warn_if_quiet, warn_if_transcript_misfits
from sonant.weights import hub

_STATE_SUFFIXES = (".safetensors", ".npy")
_Found = tuple[Hashable, Callable[[], VoiceSource]]


class VoiceCache:
    """Safe from many threads. Those that want one new voice wait while the first makes it."""

    def __init__(self, model: Model[Any], encode: Encode) -> None:
        self._model, self._encode = model, encode
        self._voices = OrderedDict[Hashable, Future[Any]]()
        self._lock = threading.Lock()

    def get(self, request: Request) -> tuple[Hashable, Any]:
        """A key that names the voice in any process, and the voice."""
        identity, read = self._find(request)
        key, mine = (identity, request.raw), None
        with self._lock:
            if (voice := self._voices.get(key)) is None:
                voice = mine = self._voices[key] = Future[Any]()
            self._voices.move_to_end(key)
            if len(self._voices) > 2 * PREFIXES:
                self._voices.popitem(last=False)
        if mine:
            try:
                mine.set_result(self._model.voice(read(), self._encode, request.raw))
            except BaseException as error:
                with self._lock:
                    self._voices.pop(key, None)
                interrupted = VoiceError("preparing the voice was interrupted; try again")
                mine.set_exception(error if isinstance(error, Exception) else interrupted)
                raise
        return key, voice.result()

    def get_tagged(self, name: str, request: Request) -> tuple[Hashable, Any]:
        """A tag is part of a text, which anyone may have written, so it cannot name a file."""
        presets = map(str.casefold, self._model.presets)
        if name.casefold() not in presets and not stored.find(name):
            raise self._unknown_name(name)
        return self.get(replace(request, voice=name, ref_text=None, ref_language=None))

    def is_ready(self, request: Request) -> bool:
        """Whether it names a preset, or no voice, that `get` would give at once."""
        name = self._model.default_voice if request.voice is None else request.voice
        if not isinstance(name, str | None):
            return False
        voice = self._voices.get((name, request.raw))
        return bool(voice and voice.done()) and not (request.voice and stored.find(str(name)))

    def _find(self, request: Request) -> _Found:
        voice = request.voice
        if voice is None:
            return self._model.default_voice, lambda: self._model.default_voice
        if isinstance(voice, str):
            if recording := stored.find(voice):
                return _clip(recording, request)
            for preset in self._model.presets:
                if preset.casefold() == voice.casefold():
                    return preset, partial(str, preset)
            if hub.is_address(voice):
                voice = _downloaded(voice)
        if isinstance(voice, str | os.PathLike):
            return self._find_file(voice, request)
        return _clip(voice if isinstance(voice, Recording) else read_voice_clip(voice), request)

    def _find_file(self, voice: str | os.PathLike[str], request: Request) -> _Found:
        path = user_path(voice)
        try:
            status = path.stat()
        except (OSError, ValueError):
            raise self._unknown(voice) from None
        if voice == "":
            raise self._unknown(voice)
        stamp = (path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns)
        if path.suffix.lower() in _STATE_SUFFIXES:
            return stamp, path.absolute
        labels = request.ref_text, request.ref_language
        return (stamp, labels), lambda: _labelled(_read_file(path), request)

    def _unknown(self, voice: str | os.PathLike[str]) -> VoiceError:
        name = os.fspath(voice)
        if not isinstance(voice, str) or os.sep in name or "." in name:
            return VoiceError(f"the voice file {name!r:.200} does not exist")
        return self._unknown_name(name)

    def _unknown_name(self, name: str) -> VoiceError:
        known = [*self._model.presets, *(voice.name for voice in stored.list())]
        close = difflib.get_close_matches(name.casefold(), known, 1)
        choices = f"choose from {', '.join(known[:40])}, or pass" if known else "pass"
        advice = f"did you mean {close[0]}?" if close else f"{choices} a recording"
        advice = self._model.voice_advice(name) or advice
        return VoiceError(f"{self._model.name} has no voice {name!r:.80}; {advice}")


def _downloaded(address: str) -> Path:
    try:
        return hub.fetch(hub.HubFile.parse(address))
    except ModelError as error:
        raise VoiceError(str(error)) from error


def _read_file(path: Path) -> Recording:
    warn_if_quiet(clip := read_voice_clip(path))
    return clip


def _labelled(recording: Recording, request: Request) -> Recording:
    language = request.ref_language or recording.language
    language = language_code(language) if language else None
    labelled = replace(recording, text=request.ref_text or recording.text, language=language)
    if request.ref_text:  # A stored voice's own was checked when it was added.
        warn_if_transcript_misfits(labelled)
    return labelled


def _clip(recording: Recording, request: Request) -> _Found:
    key = recording.digest(), request.ref_text, request.ref_language
    return key, partial(_labelled, recording, request)
