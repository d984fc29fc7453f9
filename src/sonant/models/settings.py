"""Fills frozen dataclasses from config files and from users' options, checking each value.

A field's type may be `Annotated` with a `Range`, and with `FIXED` if only `load` can set it.

No validation library does this, because every command would pay for its import. `sonant say`
needs 0.9 s of CPU time in all, and pydantic would add 0.18 s. msgspec would add 0.03 s, and its
errors do not list the choices.
"""

import math
import os
import types
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from numbers import Integral, Real
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from sonant.errors import InputError
from sonant.layers.bounds import Range

FIXED = "fixed"
_T = TypeVar("_T")
_ANY_NUMBER = Range(-math.inf, math.inf)
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def configure(settings: _T, options: Mapping[str, object], *, loading: bool = False) -> _T:
    """`settings` with a user's options, which may be strings from a command line."""
    known = {field.name: field.type for field in fields(settings)}  # type: ignore[arg-type]
    changes = {}
    for name, value in options.items():
        if name not in known:
            raise InputError(f"unknown option {name!r}; this model has {', '.join(known)}")
        if FIXED in get_args(known[name]) and not loading:
            raise InputError(f"{name} shapes the model, so set it when loading")
        try:
            changes[name] = _checked(known[name], _parse(value), name)
        except ValueError as error:
            raise InputError(str(error)) from None
    return replace(settings, **changes) if changes else settings  # type: ignore[type-var]


def take_options(settings: _T, options: Mapping[str, object]) -> tuple[_T, dict[str, object]]:
    """For a loader with options of its own: `settings` with those, and the rest."""
    own = {field.name for field in fields(settings)}  # type: ignore[arg-type]
    taken = {
        n: os.fspath(v) if isinstance(v, os.PathLike) else v for n, v in options.items() if n in own
    }
    return configure(settings, taken), {n: v for n, v in options.items() if n not in own}


def from_config(kind: type[_T], data: object, where: str = "") -> _T:
    """Ignores keys that `kind` lacks. Raises ValueError naming a missing or unusable key."""
    if not isinstance(data, Mapping):
        raise ValueError(f"{where.rstrip('.') or 'the file'} must hold keys and values")
    values = {}
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name in data:
            values[field.name] = _checked(field.type, data[field.name], where + field.name)
        elif field.default is MISSING and field.default_factory is MISSING:
            raise ValueError(f"{where}{field.name} is missing")
    return kind(**values)


def _parse(value: object) -> object:
    if not isinstance(value, str):
        return value
    for number in (int, float):
        try:
            return number(value)
        except ValueError:
            continue
    return _WORDS.get(value.lower(), value)


def _checked(kind: Any, value: object, name: str, bounds: Range = _ANY_NUMBER) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _checked(arguments[0], value, name, arguments[1])
    if origin in (Union, types.UnionType):  # Always `X | None`.
        return None if value is None else _checked(arguments[0], value, name)
    if isinstance(kind, type) and is_dataclass(kind):
        return from_config(kind, value, f"{name}.")
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"{name} must be one of {', '.join(map(str, arguments))}")
        return value
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_checked(arguments[0], item, name) for item in value)
    if origin is Mapping and isinstance(value, Mapping):
        return {str(key): _checked(arguments[1], item, name) for key, item in value.items()}
    accepted = {int: Integral, float: Real}.get(kind, kind)
    if origin is None and isinstance(value, accepted) and isinstance(value, bool) == (kind is bool):
        checked = kind(value)
        if kind in (int, float) and not bounds.lowest <= checked <= bounds.highest:
            limits = f"from {bounds.lowest} to {bounds.highest}"
            raise ValueError(f"{name} must be {limits}, not {checked}")
        return checked
    expected = _KINDS.get(kind, "a list" if origin is tuple else "keys and values")
    raise ValueError(f"{name} must be {expected}, not {value!r:.40}")
