"""From flags, a TOML file or a Ray config, which share their keys, to the server's settings."""

import difflib
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sonant.engine.request import Options, Request
from sonant.errors import InputError
from sonant.server.loading import ModelSource
from sonant.server.settings import ModelSpec, Profile, Settings
from sonant.storage import user_path
from sonant.text import language_code, read_pronunciations

# Flags whose field has another name. Ray's configs use the fields' names.
_RENAMED = {
    "alias": "aliases",
    "allow_host": "allow_hosts",
    "allow_origin": "allow_origins",
    "set": "options",
}
# These suit any model. The other speech options at the top are for the default model.
_FOR_EVERY_MODEL = ("speed", "seed", "normalize", "pronunciations")
_PATH_KEYS = ("model", "voice", "pronunciations")

_Strings = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
_Count = Annotated[int, Field(ge=1, le=4096)]
_Seconds = Annotated[float, Field(ge=0)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Voice(_Table):
    model: str | None = None
    voice: str | None = None
    description: str | None = None
    language: str | None = None
    speed: float | None = None


class _Speech(_Table):
    voice: str | None = None
    language: str | None = None
    ref_text: str | None = None
    ref_language: str | None = None
    instruction: str | None = None
    speed: float | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    normalize: bool | None = None
    pronunciations: str | dict[str, str] | None = None


class _Loading(_Speech):
    device: str | None = None
    precision: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    def speech(self) -> dict[str, Any]:
        given = self.model_dump(include=set(_Speech.model_fields), exclude_none=True)
        if isinstance(self.pronunciations, str):
            given["pronunciations"] = read_pronunciations(user_path(self.pronunciations))
        return given


class _Model(_Loading):
    model: str | None = None
    preload: bool = False


class Config(_Loading):
    model: _Strings = Field(default_factory=list)
    models: dict[str, _Model] = Field(default_factory=dict)
    voices: dict[str, _Voice] = Field(default_factory=dict)
    aliases: dict[str, str] = Field(default_factory=dict)
    defaults: dict[str, Any] = Field(default_factory=dict)
    threads: int | None = None
    random_weights: bool = False
    host: str | None = None
    port: int = Field(8000, ge=0, le=65535)
    api_key: str | None = None
    allow_hosts: _Strings = Field(default_factory=list)
    allow_origins: _Strings = Field(default_factory=list)
    wyoming: str | int | None = None
    zeroconf: bool = False
    max_characters: int | None = Field(None, ge=1)
    max_requests: _Count | None = None
    max_queue: int | None = Field(None, ge=0)
    max_wait: _Seconds | None = None
    max_memory: float | None = Field(None, gt=0)
    idle_unload: _Seconds | None = None
    drain: _Seconds | None = None
    engine_process: bool | None = None
    workers: _Count | None = None
    ray: str | None = None
    replicas: _Count | None = None

    def settings(self, threads: int | None = None) -> Settings:
        """`threads` is for when the config names none."""
        plain = {field.name for field in fields(Settings)} - {"models"}
        chosen = self.model_dump(include=plain, exclude_none=True)
        for key in ("allow_hosts", "allow_origins"):
            chosen[key] = [item.lower().removesuffix("/") for item in chosen[key]]
        models = self._model_specs(self.threads or threads)
        return Settings(models=models, profiles=self._profiles(), **chosen)

    def devices(self) -> set[str]:
        shared = self.device or "auto"
        own = [self.models.get(name, _Model()).device for name in [*self.models, *self.model]]
        return {device or shared for device in own or [None]}

    def wyoming_address(self) -> tuple[str, int] | None:
        if self.wyoming is None:
            return None
        host, _, port = str(self.wyoming).rpartition(":")
        if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
            raise InputError(f"wyoming must be a port or HOST:PORT, not {self.wyoming!r:.80}")
        return host.strip("[]") or Settings.host, int(port)

    def _model_specs(self, threads: int | None) -> list[ModelSpec]:
        """In the order in which requests try them: the default, and then the others as given."""
        names: list[str | None] = [*self.models, *self.model]
        *others, default = names or [None]
        speech, specs = self.speech() | self.defaults, []
        for name in dict.fromkeys([default, *others]):
            own = self.models.get(name or "", _Model())
            shared = {k: v for k, v in speech.items() if name == default or k in _FOR_EVERY_MODEL}
            defaults = cast(Options, shared | own.speech())
            _check(defaults, f"models.{name}" if name in self.models else None)
            source = ModelSource(
                own.model or name,
                own.options | (self.options if name == default else {}),
                own.device or self.device or "auto",
                own.precision or self.precision or "auto",
                threads,
                self.max_requests,
                self.random_weights,
            )
            served_as, preload = (
                name if name in self.models else None,
                own.preload or name == default,
            )
            specs.append(ModelSpec(source, served_as, own.model or name, defaults, preload))
        return specs

    def _profiles(self) -> dict[str, Profile]:
        profiles = {name: Profile(**voice.model_dump()) for name, voice in self.voices.items()}
        for name, profile in profiles.items():
            _check(Options(speed=profile.speed, language=profile.language), f"voices.{name}")
        return profiles


def read_config(given: Mapping[str, Any]) -> Config:
    """`given` overrides the file that its key `config` names, if any."""
    values = _normalised(given)
    if (path := values.pop("config", None)) is not None:
        from_file = _read_file(user_path(path))
        for key in ("aliases", "options", "models", "voices"):
            if isinstance(values.get(key), dict) and isinstance(from_file.get(key), dict):
                values[key] = from_file[key] | values[key]
        values = from_file | values
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        place = [str(part) for part in first["loc"]]
        problem = _unknown(place) if first["type"] == "extra_forbidden" else first["msg"]
        raise InputError(f"{f'{path}: ' if path else ''}{'.'.join(place)}: {problem}") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = _normalised(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    tables = [values.get(kind) for kind in ("models", "voices")]
    inner = [each for table in tables if isinstance(table, dict) for each in table.values()]
    for table in filter(lambda table: isinstance(table, dict), [values, *inner]):
        table.update({key: _beside(path, table[key]) for key in _PATH_KEYS if key in table})
    return values


def _beside(config: Path, value: object) -> object:
    """A path in a file is relative to that file. A name, which has no dot or slash, is no path."""
    if isinstance(value, list):
        return [_beside(config, item) for item in value]
    if isinstance(value, str) and set(value) & set("./\\"):
        with suppress(OSError, ValueError):
            return (
                str((config.parent / value).absolute())
                if (config.parent / value).exists()
                else value
            )
    return value


def _normalised(table: Mapping[str, Any]) -> dict[str, Any]:
    keys = (key.replace("-", "_") for key in table)
    values = {_RENAMED.get(key, key): v for key, v in zip(keys, table.values(), strict=True)}
    if isinstance(models := values.get("models"), dict):
        values["models"] = {
            n: _normalised(m) if isinstance(m, dict) else m for n, m in models.items()
        }
    return values


def _unknown(place: list[str]) -> str:
    tables: dict[str, type[BaseModel]] = {"models": _Model, "voices": _Voice}
    table = tables.get(place[0], Config)
    close = difflib.get_close_matches(place[-1], table.model_fields, 1)
    advice = (
        f"did you mean {close[0]}?" if close else f"choose from {', '.join(table.model_fields)}"
    )
    return f"there is no such setting; {advice}"


def _check(options: Options, table: str | None) -> None:
    """Refuses a bad number or language before any model loads."""
    try:
        Request("", **options)
        if (language := options.get("language")) and language.lower() != "auto":
            language_code(language)
    except (InputError, TypeError) as error:
        raise InputError(f"{table}: {error}" if table else str(error)) from None
