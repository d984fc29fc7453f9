"""What a Realtime client sends, and the settings that it adds up to."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from sonant.models.messages import Tool
from sonant.server.catalog import DEFAULT
from sonant.server.conversing import read_tool_choice, read_tools
from sonant.server.errors import invalid, new_id
from sonant.server.fields import Fields, Instruction, Name, Speed, Voice, voice_name
from sonant.server.sockets import Event
from sonant.server.speaking import Coding

PROTOCOL = "realtime"
CODINGS = {
    "audio/pcm": Coding("pcm", 24000),
    "audio/pcmu": Coding("mulaw", 8000),
    "audio/pcma": Coding("alaw", 8000),
}
# Instructions tell a chat model to read word for word. Pipecat puts any style after this.
_STYLE_MARK = "Delivery instructions: "
_SILENCE_MS = {"low": 1000, "medium": 500, "auto": 500, "high": 300}
_Milliseconds = Annotated[int, Field(ge=0, le=10_000)]


class _Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Literal[8000, 24000] | None = None

    def checked(self) -> str:
        if self.rate not in (None, CODINGS[self.type].rate):
            raise invalid(f"the rate of {self.type} is {CODINGS[self.type].rate}", "rate")
        return self.type


class _Detection(Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: float | None = Field(None, ge=0, le=1)
    prefix_padding_ms: _Milliseconds | None = None
    silence_duration_ms: _Milliseconds | None = None
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    create_response: bool | None = None
    interrupt_response: bool | None = None


class _Transcription(Fields):
    language: Name | None = None


class _Input(Fields):
    """Here null turns a feature off, and only leaving it out keeps it as it is."""

    format: _Format | None = None
    turn_detection: _Detection | None = None
    transcription: _Transcription | None = None


class _Output(Fields):
    format: _Format | None = None
    voice: Voice = None
    speed: Speed | None = None
    word_timings: bool | None = None


class _Audio(Fields):
    input: _Input | None = None
    output: _Output | None = None


class Content(Fields):
    type: Name | None = None
    text: str | None = None
    audio: str | None = None
    transcript: str | None = None


class ItemFields(Fields):
    id: Name | None = None
    type: Name = "message"
    role: Name | None = None
    content: list[Content] = Field(default_factory=list, max_length=1024)
    call_id: Name | None = None
    name: Name | None = None
    arguments: str | None = None
    output: str | None = None

    @property
    def text_to_read(self) -> str:
        parts = [] if self.role in ("system", "developer") else self.content
        return "\n".join(part.text for part in parts if part.text)


class Configuration(Fields):
    """A session's, or one response's."""

    model: Name | None = None
    audio: _Audio | None = None
    instructions: Instruction | None = None
    output_modalities: list[Literal["text", "audio"]] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Name | dict[str, Any] | None = None
    max_output_tokens: Annotated[int, Field(ge=1)] | Literal["inf"] | None = None
    conversation: Name | None = None
    input: list[ItemFields] | None = Field(default=None, max_length=1024)
    metadata: dict[str, Any] | None = None

    @property
    def is_for_conversation(self) -> bool:
        """Whether it asks for something that reading aloud has no use for.

        Instructions do not count, since clients that only read aloud send them too. Pipecat's
        conversation client always lists its tools, even as none, and LiveKit's sets `tool_choice`.
        """
        heard = (self.audio and self.audio.input) or _Input()
        has_tools = self.tools is not None or self.tool_choice not in (None, "none")
        only_writes = self.output_modalities == ["text"]
        return bool(has_tools or only_writes or heard.turn_detection or heard.transcription)


class ClientEvent(Fields):
    type: Name
    session: Configuration | None = None
    response: Configuration | None = None
    response_id: Name | None = None
    item: ItemFields | None = None
    item_id: Name | None = None
    previous_item_id: Name | None = None
    audio: str | None = None
    audio_end_ms: int | None = Field(None, ge=0, le=10**9)


@dataclass(frozen=True)
class TurnDetection:
    threshold: float = 0.5
    prefix_padding_ms: int = 300
    silence_duration_ms: int = 500
    create_response: bool = True
    interrupt_response: bool = True

    @classmethod
    def read(cls, asked: _Detection) -> "TurnDetection":
        """`semantic_vad` is detected in the same way, and its eagerness sets the silence."""
        given = asked.model_dump(exclude_none=True, exclude={"type", "eagerness"})
        return replace(cls(silence_duration_ms=_SILENCE_MS[asked.eagerness or "auto"]), **given)


@dataclass(frozen=True)
class SessionSettings:
    format: str = "audio/pcm"
    voice: str | None = None
    speed: float | None = None
    timed: bool = False
    instructions: str = ""
    # The rest are for conversation.
    input_format: str = "audio/pcm"
    detection: TurnDetection | None = TurnDetection()
    transcribes: bool = True
    language: str | None = None
    speaks: bool = True
    tools: tuple[Tool, ...] = ()
    tool_choice: str = "auto"
    max_output_tokens: int | str = "inf"

    @property
    def style(self) -> str | None:
        return self.instructions.partition(_STYLE_MARK)[2] or None

    def changed(self, change: Configuration) -> "SessionSettings":
        heard = (change.audio and change.audio.input) or _Input()
        said = (change.audio and change.audio.output) or _Output()
        tools = self.tools if change.tools is None else read_tools(change.tools)
        given: dict[str, Any] = {
            "format": said.format and said.format.checked(),
            "voice": voice_name(said.voice) or None,
            "speed": said.speed,
            "timed": said.word_timings,
            "instructions": change.instructions,
            "input_format": heard.format and heard.format.checked(),
            "speaks": "audio" in change.output_modalities if change.output_modalities else None,
            "tools": tools,
            "tool_choice": read_tool_choice(change.tool_choice or self.tool_choice, tools),
            "max_output_tokens": change.max_output_tokens,
        }
        given = {name: value for name, value in given.items() if value is not None}
        if "turn_detection" in heard.model_fields_set:
            given["detection"] = heard.turn_detection and TurnDetection.read(heard.turn_detection)
        if "transcription" in heard.model_fields_set:
            given["transcribes"] = heard.transcription is not None
            given["language"] = heard.transcription and heard.transcription.language
        return replace(self, **given)

    def describe_output(self) -> Event:
        output = {"voice": self.voice or DEFAULT, "speed": self.speed or 1.0}
        audio = {"output": {"format": _described(self.format), **output}}
        return {"output_modalities": ["audio" if self.speaks else "text"], "audio": audio}

    def describe(self) -> Event:
        described: dict[str, Any] = dict(self.describe_output())
        described["audio"]["input"] = {
            "format": _described(self.input_format),
            "turn_detection": self.detection and {"type": "server_vad", **vars(self.detection)},
            "transcription": {"language": self.language} if self.transcribes else None,
        }
        choice = self.tool_choice
        return described | {
            "instructions": self.instructions,
            "tools": [{"type": "function", **tool} for tool in self.tools],
            "tool_choice": choice
            if choice in ("auto", "none", "required")
            else {"type": "function", "name": choice},
            "max_output_tokens": self.max_output_tokens,
        }


def event(kind: str, **content: object) -> Event:
    return {"type": kind, "event_id": new_id("event"), **content}


def _described(format: str) -> Event:
    return {"type": format, "rate": CODINGS[format].rate}
