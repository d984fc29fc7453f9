"""A conversation's history as plain records, and the file that it is saved in."""

import base64
import json
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from sonant.audio.destinations import open_destination
from sonant.audio.recordings import Source, read_whole
from sonant.errors import InputError
from sonant.storage import user_path

Mode = Literal["interleaved", "sequential", "text"]
Role = Literal["system", "user", "assistant", "tool"]
# A function's `name`, and optionally its `description` and the JSON schema of its `parameters`.
Tool = Mapping[str, Any]

# No context holds more.
LONGEST_AUDIO_S = 330
MAX_TOOLS = 64
_TOOL_NAME = re.compile(r"[\w.-]{1,128}")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
_FORMAT, _VERSION = "sonant-conversation", 1


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(8)}")

    def __post_init__(self) -> None:
        _check_tool_name(self.name)
        if not isinstance(self.arguments, Mapping):
            raise InputError(f"the arguments of {self.name} must be a JSON object")
        object.__setattr__(self, "arguments", _as_json(self.arguments, f"{self.name}'s arguments"))


class DrawnStep(NamedTuple):
    """One token, or one frame's codes, with the text and the seconds of audio that it gave."""

    codes: tuple[int, ...]
    text: str = ""
    seconds: float = 0.0


class Drawn(NamedTuple):
    """A reply as the model made it. It means nothing to a model with another `vocabulary`."""

    vocabulary: str
    mode: Mode
    steps: tuple[DrawnStep, ...]

    @property
    def text(self) -> str:
        return "".join(step.text for step in self.steps)


@dataclass(frozen=True, eq=False)
class Message:
    """One turn. A user's may have `audio`, which is read at once and kept as `(samples, rate)`.

    An assistant's may have `tool_calls`, and each result follows as a message of the role `tool`.
    """

    role: Role
    text: str = ""
    audio: Source | None = field(default=None, repr=False)
    tool_calls: Sequence[ToolCall] = ()
    _drawn: Drawn | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.role not in (roles := get_args(Role)):
            raise InputError(f"role must be one of {', '.join(roles)}, not {self.role!r:.40}")
        if not isinstance(self.text, str):
            raise InputError(f"text must be a str, not {type(self.text).__name__}")
        calls = self.tool_calls
        if not isinstance(calls, list | tuple) or not all(isinstance(c, ToolCall) for c in calls):
            raise InputError("tool_calls must be a list of sonant.ToolCall")
        if (calls and self.role != "assistant") or (self.audio is not None and self.role != "user"):
            raise InputError("only a user's message has audio, and only an assistant's tool_calls")
        object.__setattr__(self, "tool_calls", tuple(calls))
        if self.audio is not None:
            recording = read_whole(self.audio, LONGEST_AUDIO_S)
            object.__setattr__(self, "audio", (recording.audio, recording.rate))
        if self._drawn and self._drawn.text != self.text:  # The text has been edited.
            object.__setattr__(self, "_drawn", None)

    @property
    def audio_s(self) -> float:
        """The length of a user's recording, or of what the model said."""
        if isinstance(self.audio, tuple):
            return len(self.audio[0]) / self.audio[1]
        return sum(step.seconds for step in self._drawn.steps) if self._drawn else 0.0

    def truncated(self, seconds: float) -> "Message":
        """A spoken reply as far as the frame that plays at `seconds`, with the text before it."""
        if not isinstance(seconds, Real) or not seconds >= 0:
            raise InputError(f"seconds must be a number from 0 up, not {seconds!r:.40}")
        if self._drawn is None:
            raise InputError("only a reply that the model made can be truncated")
        if seconds >= self.audio_s - 1e-6:
            return self
        starts = np.cumsum([0, *(step.seconds for step in self._drawn.steps)])
        count = np.searchsorted(starts, float(seconds) - 1e-6)
        drawn = self._drawn._replace(steps=self._drawn.steps[:count])
        return replace(self, text=drawn.text, _drawn=drawn)


def checked_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    listed = tuple(messages) if isinstance(messages, Iterable) else (messages,)
    if not all(isinstance(message, Message) for message in listed):
        raise InputError("a history is a list of sonant.Message")
    return listed


def checked_tools(tools: Sequence[Tool]) -> tuple[Tool, ...]:
    """Copies, from either of OpenAI's forms: flat, or with the fields under `function`."""
    if not isinstance(tools, list | tuple) or not all(isinstance(t, Mapping) for t in tools):
        raise InputError("tools must be a list of dicts, each with a name and its parameters")
    if len(tools) > MAX_TOOLS:
        raise InputError(f"there may be {MAX_TOOLS} tools, not {len(tools):,}")
    checked: dict[str, Tool] = {}
    for tool in tools:
        given = tool["function"] if isinstance(tool.get("function"), Mapping) else tool
        _check_tool_name(name := given.get("name"))
        if name in checked:
            raise InputError(f"two tools are called {name}")
        schema = given.get("parameters") or {}
        if not isinstance(schema, Mapping) or not isinstance(schema.get("properties", {}), Mapping):
            raise InputError(f"the parameters of {name} must be the JSON schema of an object")
        known = {key: given[key] for key in ("name", "description", "parameters") if given.get(key)}
        checked[name] = _as_json(known, f"the tool {name}")
    return tuple(checked.values())


def save_history(path: str | os.PathLike[str], messages: Iterable[Message]) -> None:
    content = {"format": _FORMAT, "version": _VERSION, "messages": list(map(_stored, messages))}
    try:
        with open_destination(user_path(path)) as file:
            file.write(json.dumps(content).encode())
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror})") from None


def load_history(path: str | os.PathLike[str]) -> tuple[Message, ...]:
    try:
        content = json.loads(user_path(path).read_bytes())
        if content["format"] != _FORMAT:
            raise ValueError("it is another kind of file")
        if content["version"] != _VERSION:
            raise ValueError("another version of sonant saved it")
        return tuple(map(_restored, content["messages"]))
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror})") from None
    except _MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else f"{error!s:.120}"
        raise InputError(f"{path} is not a saved conversation ({cause})") from None


def _stored(message: Message) -> dict[str, Any]:
    stored: dict[str, Any] = {"role": message.role, "text": message.text}
    if isinstance(message.audio, tuple):
        samples, stored["rate"] = message.audio
        stored["audio"] = base64.b64encode(samples.astype("<f4").tobytes()).decode()
    if message.tool_calls:
        stored["tool_calls"] = list(map(asdict, message.tool_calls))
    return stored | ({"drawn": message._drawn._asdict()} if message._drawn else {})


def _restored(stored: Mapping[str, Any]) -> Message:
    audio = drawn = None
    if "audio" in stored:
        audio = np.frombuffer(base64.b64decode(stored["audio"]), "<f4"), stored["rate"]
    if found := stored.get("drawn"):
        steps = (DrawnStep(tuple(map(int, c)), text, float(s)) for c, text, s in found["steps"])
        drawn = Drawn(str(found["vocabulary"]), found["mode"], tuple(steps))
    calls = [ToolCall(**call) for call in stored.get("tool_calls", ())]
    return Message(stored["role"], stored.get("text", ""), audio, calls, drawn)


def _check_tool_name(name: object) -> None:
    if not isinstance(name, str) or not _TOOL_NAME.fullmatch(name):
        raise InputError(f"a tool's name is up to 128 letters, digits and _.-, unlike {name!r:.60}")


def _as_json(content: Mapping[str, Any], what: str) -> dict[str, Any]:
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(content), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{what} cannot be written as JSON ({error!s:.80})") from None
    return copy
