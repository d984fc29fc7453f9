"""The models and voices that a request may name, and which model it gets.

The engine also takes paths as voices, so no name of a request's may reach it unchecked.
"""

import asyncio
import difflib
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import sonant.voices
from sonant.engine.request import Options
from sonant.engine.results import ModelInfo
from sonant.errors import InputError, VoiceError
from sonant.server.errors import HTTPError, invalid
from sonant.server.settings import Profile, Settings
from sonant.storage import user_path
from sonant.text import language_code
from sonant.voices import StoredVoice
from sonant.voices.files import Description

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
class Route:
    """A stored voice is only named here, so that a request that is refused never reads it."""

    model: ModelInfo
    options: Options
    stored: str | None = None


@dataclass(frozen=True)
class VoiceInfo:
    """`languages` and `speed` are those of a request that has only this name."""

    name: str
    model: str = ""
    languages: Sequence[str] = ()
    speed: float = 1
    stored: StoredVoice | None = None
    clone: str | None = None  # a stored voice's mode


class Catalog:
    def __init__(self, infos: Sequence[ModelInfo], settings: Settings, store: Store) -> None:
        """`infos` are those of the settings' models, so the first is the default."""
        self._store = store
        self._by_name: dict[str, ModelInfo] = {}
        self._defaults: dict[str, Options] = {}
        for info, spec in zip(infos, settings.models, strict=True):
            self._defaults.setdefault(info.name, spec.defaults)
            self._by_name.setdefault(info.name.casefold(), info)
        for info, spec in zip(infos, settings.models, strict=True):
            self._by_name.setdefault((spec.given_as or info.name).casefold(), info)
        self.models = list({info.name: info for info in infos}.values())
        self.default = self.models[0]
        self._listed_profiles = list(settings.profiles)
        self._profiles = {name.casefold(): each for name, each in settings.profiles.items()}
        for name, target in settings.aliases.items():
            self._profiles[name.casefold()] = self._profiles.get(target.casefold(), Profile(target))
        for name, profile in self._profiles.items():
            if profile.model and profile.model.casefold() not in self._by_name:
                served = ", ".join(self._defaults)
                raise InputError(
                    f"the voice {name!r} needs {profile.model}; the models are {served}"
                )

    def model(self, name: str | None) -> ModelInfo | None:
        """None for a foreign name, which leaves the choice open."""
        return self._by_name.get((name or "").casefold())

    def defaults(self, model: ModelInfo) -> Options:
        return self._defaults[model.name]

    def listener(self, name: str | None, language: str | None) -> ModelInfo:
        named = self.model(name)
        if listeners := [each for each in ([named] if named else self.models) if each.listens]:
            return _by_language(listeners, language)
        raise invalid(
            f"{(named or self.default).name} only speaks; serve a model that listens", "model"
        )

    async def route(self, model: str | None, voice: str | None, asked: Options) -> Route:
        """By the model's name, else by the voice, else by the language, else to the default."""
        profile, stored = await self._profile(voice)
        route = self._route(self.model(model), profile, stored, asked)
        if profile.voice:
            if not _can_speak(route.model, replace(profile, description=None), stored):
                there = stored or any(_has(each, profile.voice) for each in self.models)
                cause = f"is not one that {route.model.name} can use" if there else "is gone"
                raise invalid(f"the voice {voice!r:.80} {cause}", "voice")
        elif isinstance(default := route.options.get("voice"), str):
            if await self._describe_stored(default):
                return replace(route, stored=default)
            if not (_has(route.model, default) or _is_file(default)):
                raise invalid("the default voice is gone; add it again, or name another", "voice")
        return route

    async def options(self, route: Route) -> Options:
        """With any stored voice read from wherever it is kept."""
        recording = route.stored and await self._store("find", route.stored)
        if route.stored and not recording:
            raise invalid("that voice has just been deleted", "voice")
        return route.options | Options(voice=recording) if recording else route.options

    async def configured(self) -> list[Route]:
        """Where each model's defaults and each profile lead, or what is wrong with one."""
        routes = []
        for model, name in [(m.name, None) for m in self.models] + [
            (None, n) for n in self._profiles
        ]:
            try:
                routes.append(await self.route(model, name, {}))
            except HTTPError:
                wanted = (
                    self._profiles[name].voice if name else self._defaults[model or ""]["voice"]
                )
                known = [voice.name for voice in await self.voices()]
                close = difflib.get_close_matches(str(wanted).casefold(), known, 1)
                advice = f"did you mean {close[0]}?" if close else "`sonant voices` lists some"
                raise VoiceError(f"there is no voice or file {wanted!r:.200}; {advice}") from None
        return routes

    async def voices(self, model: str | None = None) -> list[VoiceInfo]:
        """Those that can be used: with that model, if it is one of ours."""
        named, found = self.model(model), dict[str, VoiceInfo]()
        descriptions: list[Description] = await self._store("descriptions")
        stored = {each.voice.name.casefold(): each for each in descriptions}
        presets = [name for info in self.models for name in info.voices]
        for name in (*presets, *self._listed_profiles, *(each.voice.name for each in descriptions)):
            own = self._profiles.get(name.casefold())
            profile = own or Profile(name)
            target = stored.get((profile.voice or "").casefold())
            route = self._route(named, profile, target, {})
            elsewhere = profile.model and self.model(profile.model) != route.model
            if _can_speak(route.model, profile, target) and not elsewhere:
                language, speed = profile.language, route.options.get("speed") or 1
                languages = [language_code(language)] if language else route.model.languages
                info = VoiceInfo(name, route.model.name, languages, speed)
                if target and not own:
                    info = replace(info, stored=target.voice, clone=target.clone)
                found.setdefault(name.casefold(), info)
        return list(found.values())

    async def has_default_voice(self, model: ModelInfo) -> bool:
        try:
            route = await self.route(model.name, None, {})
        except (HTTPError, VoiceError):
            return False
        # A model that only clones has no default voice of its own.
        return bool(
            route.options.get("voice") or model.default_voice or model.voices or not model.clones
        )

    async def describe(self, name: str) -> VoiceInfo:
        for voice in await self.voices():
            if voice.name.casefold() == name.casefold():
                return voice
        raise HTTPError(404, "voice_not_found", f"there is no voice {name!r:.80}")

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
        exists = await self._check_changeable(name)
        if exists and not replace:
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
        if not await self._check_changeable(name):
            raise HTTPError(404, "voice_not_found", f"there is no stored voice {name!r:.80}")
        await self._store("remove", _storable(name))

    async def _profile(self, name: str | None) -> tuple[Profile, Description | None]:
        """What a request's name for a voice stands for, and the stored voice in that."""
        if not name:
            return Profile(), None
        if profile := self._profiles.get(name.casefold()):
            return profile, await self._describe_stored(profile.voice) if profile.voice else None
        if stored := await self._describe_stored(_storable(name)):
            return Profile(_storable(name)), stored
        for preset in (preset for info in self.models for preset in info.voices):
            if preset.casefold() == name.casefold():
                return Profile(preset), None
        if self.model(name):
            return Profile(model=name), None
        if _FOREIGN.fullmatch(name.casefold()):
            return Profile(), None
        known = ", ".join([DEFAULT, *(voice.name for voice in await self.voices())][:40])
        raise invalid(f"there is no voice {name!r:.80}; choose from {known}, or add it", "voice")

    def _route(
        self, named: ModelInfo | None, profile: Profile, stored: Description | None, asked: Options
    ) -> Route:
        # Clients state a language and a speed of 1 whether or not their user chose them.
        language = profile.language or asked.get("language")
        if (model := named or self.model(profile.model)) is None:
            able = [each for each in self.models if _can_speak(each, profile, stored)]
            model = _by_language(
                able or self.models, language or (stored and stored.voice.language)
            )
        given = cast(Options, {key: value for key, value in asked.items() if value is not None})
        options = self._defaults[model.name] | given
        if profile.voice:
            options |= Options(voice=profile.voice, ref_text=None, ref_language=None)
        if profile.language:
            options["language"] = profile.language
        if profile.speed:
            options["speed"] = min(max(profile.speed * (asked.get("speed") or 1), 0.25), 4)
        if profile.description:
            options["instruction"] = (
                f"{profile.description} {asked.get('instruction') or ''}".strip()
            )
        elif not model.takes_instruction and "instruction" in given:  # Clients send them anyway.
            del options["instruction"]
        return Route(model, options, profile.voice if stored else None)

    async def _describe_stored(self, name: str) -> Description | None:
        found: Description | None = await self._store("describe", name)
        return found

    async def _check_changeable(self, name: str) -> bool:
        """Gives whether it is stored, which even a damaged voice is."""
        try:
            exists = await self._describe_stored(_storable(name)) is not None
        except VoiceError:
            exists = True
        key = name.strip().casefold()
        taken = key in (*self._profiles, DEFAULT, "plain") or any(_has(m, key) for m in self.models)
        if taken and not exists:
            raise invalid(f"{name!r} is one of the server's own voices, and cannot be changed")
        return exists


def _has(model: ModelInfo, preset: str) -> bool:
    return preset.casefold() in map(str.casefold, model.voices)


def _is_file(voice: str) -> bool:
    # Path.exists would raise on an overlong name.
    return voice.startswith("hf://") or os.path.exists(user_path(voice))  # noqa: PTH110


def _can_speak(model: ModelInfo, profile: Profile, stored: Description | None) -> bool:
    if profile.description and not model.takes_instruction:
        return False
    if profile.voice is None or (not stored and _has(model, profile.voice)):
        return True
    if stored:
        return model.clones
    # Only the operator's voices can have a dot or a slash, and so name a file.
    return bool(set(profile.voice) & set("./\\")) and _is_file(profile.voice)


def _by_language(models: Sequence[ModelInfo], language: str | None) -> ModelInfo:
    """The first that speaks it, or else the first, whose error will then say what is wrong."""
    if len(models) > 1 and language:
        with suppress(InputError):
            code = language_code(language)
            return next((model for model in models if code in model.languages), models[0])
    return models[0]


def _storable(name: str) -> str:
    """Maya's ids may hold dots, which a stored voice's name may not."""
    return re.sub(r"(?<=\w)\.", " ", name)
