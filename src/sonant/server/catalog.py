"""The voices that a request may name. The engine also takes paths, so nothing else may pass."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sonant.voices
from sonant.audio.recordings import Recording
from sonant.engine.request import Options
from sonant.server.errors import HTTPError, invalid
from sonant.voices import StoredVoice

# Calls a function of `sonant.voices` by name, wherever the voices are kept.
Store = Callable[..., Awaitable[Any]]

DEFAULT = "default"
# OpenAI's and Maya's names, and Cartesia's and ElevenLabs' ids.
_FOREIGN = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse|plain|default|"
    r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-z]{20}"
)


async def local_store(function: str, *arguments: Any, **options: Any) -> Any:
    return await asyncio.to_thread(getattr(sonant.voices, function), *arguments, **options)


@dataclass(frozen=True)
class VoiceInfo:
    name: str
    languages: Sequence[str] = ()
    stored: StoredVoice | None = None
    clone: str | None = None  # a stored voice's mode


class Catalog:
    def __init__(self, presets: Sequence[str], aliases: Mapping[str, str], store: Store) -> None:
        self.presets, self._store = presets, store
        self._fixed = {name.casefold(): name for name in presets}
        self._fixed |= {name.casefold(): voice for name, voice in aliases.items()}

    async def voices(self) -> list[VoiceInfo]:
        found = [VoiceInfo(name) for name in self.presets]
        for voice, clone in await self._store("descriptions"):
            if voice.name.casefold() not in self._fixed:
                found.append(VoiceInfo(voice.name, (), voice, clone))
        return found

    async def describe(self, name: str) -> VoiceInfo:
        for voice in await self.voices():
            if voice.name.casefold() == name.casefold():
                return voice
        raise HTTPError(404, "voice_not_found", f"there is no voice {name!r:.80}")

    async def choose(self, name: str) -> Options:
        """The options that select a voice, which are none for the server's default."""
        if fixed := self._fixed.get(name.casefold()):
            return {"voice": fixed, "ref_text": None, "ref_language": None}
        if found := await self._find(name):
            return {"voice": found, "ref_text": None, "ref_language": None}
        if _FOREIGN.fullmatch(name.casefold()):
            return {}
        known = ", ".join([DEFAULT, *(voice.name for voice in await self.voices())][:40])
        raise invalid(f"there is no voice {name!r:.80}; choose from {known}, or add it", "voice")

    async def add(
        self,
        name: str,
        data: bytes,
        text: str | None,
        language: str | None,
        *,
        replace: bool,
        clone: str | None = None,
    ) -> StoredVoice:
        self._require_changeable(name)
        if not replace and await self._find(name):
            message = f"a voice named {name!r} already exists; choose another name, or replace it"
            raise HTTPError(409, "voice_exists", message)
        language = None if language == "auto" else language
        voice: StoredVoice = await self._store(
            "add",
            _storable(name),
            data,
            text=text,
            language=language,
            replace=replace,
            _clone=clone,
        )
        return voice

    async def remove(self, name: str) -> None:
        self._require_changeable(name)
        if not await self._find(name):
            raise HTTPError(404, "voice_not_found", f"there is no stored voice {name!r:.80}")
        await self._store("remove", _storable(name))

    async def _find(self, name: str) -> Recording | None:
        found: Recording | None = await self._store("find", _storable(name))
        return found

    def _require_changeable(self, name: str) -> None:
        if name.strip().casefold() in (*self._fixed, DEFAULT, "plain"):
            raise invalid(f"{name!r} is one of the server's own voices, and cannot be changed")


def _storable(name: str) -> str:
    """Maya's ids may hold dots, which a stored voice's name may not."""
    return re.sub(r"(?<=\w)\.", " ", name)
