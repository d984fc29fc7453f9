"""A fast inference engine for speech models that generate audio frame by frame.

Only the names in `__all__` are public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sonant.errors import (
    DownloadError,
    GenerationError,
    InputError,
    ModelError,
    OverloadedError,
    SonantError,
    VoiceError,
)

if TYPE_CHECKING:
    from sonant import voices
    from sonant.audio.subtitles import TimedWord
    from sonant.audio.turns import TurnDetector, TurnEvent
    from sonant.engine.api import Engine
    from sonant.engine.dialogue.audio_input import AudioInput
    from sonant.engine.dialogue.conversation import Conversation
    from sonant.engine.dialogue.reply import Reply
    from sonant.engine.dialogue.transcription import Transcript, TranscriptPiece
    from sonant.engine.frontend.async_stream import AsyncStream
    from sonant.engine.frontend.stream import Stream
    from sonant.engine.loading import load
    from sonant.engine.request import FLUSH, Fragment, Options, Request
    from sonant.engine.results import ModelInfo, PieceStats, Speech, Stats
    from sonant.engine.stages import Backbone, Decoder, Frame, Prompt
    from sonant.models.messages import Message, ToolCall
    from sonant.text.preview import spoken_text
    from sonant.text.records import Omission

    __version__: str

__all__ = [
    "FLUSH",
    "AsyncStream",
    "AudioInput",
    "Backbone",
    "Conversation",
    "Decoder",
    "DownloadError",
    "Engine",
    "Fragment",
    "Frame",
    "GenerationError",
    "InputError",
    "Message",
    "ModelError",
    "ModelInfo",
    "Omission",
    "Options",
    "OverloadedError",
    "PieceStats",
    "Prompt",
    "Reply",
    "Request",
    "SonantError",
    "Speech",
    "Stats",
    "Stream",
    "TimedWord",
    "ToolCall",
    "Transcript",
    "TranscriptPiece",
    "TurnDetector",
    "TurnEvent",
    "VoiceError",
    "load",
    "spoken_text",
    "voices",
]

# Imported on first use, so that `sonant --help` and `import sonant` cost next to nothing.
_HOMES = {
    "AsyncStream": "engine.frontend.async_stream",
    "AudioInput": "engine.dialogue.audio_input",
    "Backbone": "engine.stages",
    "Conversation": "engine.dialogue.conversation",
    "Decoder": "engine.stages",
    "Engine": "engine.api",
    "FLUSH": "engine.request",
    "Fragment": "engine.request",
    "Frame": "engine.stages",
    "Message": "models.messages",
    "ModelInfo": "engine.results",
    "Omission": "text.records",
    "Options": "engine.request",
    "PieceStats": "engine.results",
    "Prompt": "engine.stages",
    "Reply": "engine.dialogue.reply",
    "Request": "engine.request",
    "Speech": "engine.results",
    "Stats": "engine.results",
    "Stream": "engine.frontend.stream",
    "TimedWord": "audio.subtitles",
    "ToolCall": "models.messages",
    "Transcript": "engine.dialogue.transcription",
    "TranscriptPiece": "engine.dialogue.transcription",
    "TurnDetector": "audio.turns",
    "TurnEvent": "audio.turns",
    "load": "engine.loading",
    "spoken_text": "text.preview",
}


def _public(name: str) -> Any:
    if name == "voices":
        return importlib.import_module("sonant.voices")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("sonant")
    if name not in _HOMES:
        raise AttributeError(f"module 'sonant' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sonant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker would take this to mean that any name exists.
    __getattr__ = _public
