"""The settings that an operator chooses, and the server's fixed limits."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sonant.engine.api import Engine
from sonant.engine.request import Options
from sonant.errors import InputError

KEY_VARIABLE = "SONANT_API_KEY"
MAX_UPLOAD_BYTES = 25 << 20
MAX_AUDIO_MESSAGE_BYTES = 8 << 20  # added to a message's limit on a socket that converses
MAX_UPLOADS = 4  # at once, in one front end
MAX_RECORDING_S = 600  # to transcribe
MAX_CONTEXTS = 16  # on one socket
MAX_BUFFERED_S = 600  # of audio, in a reply that is sent whole
# A peer that neither sends nor reads what it should for this long is cut off.
STALL_S = 60.0
# Each request that waits for a new voice to be encoded holds a thread, so the pool must be large.
THREADS = 128

# A character can take twelve bytes of JSON, as an escaped surrogate pair.
_BYTES_PER_CHARACTER = 12
_BYTES_BESIDE_TEXT = 64 << 10


@dataclass(frozen=True)
class ModelSpec:
    """`source` opens its engine. `defaults` holds what a request leaves out."""

    source: Callable[[], Engine]
    name: str | None = None  # the name that it is served by, if not its own
    given_as: str | None = None  # its name on the command line, which requests may use too
    defaults: Options = field(default_factory=Options)
    preload: bool = True  # Otherwise `source` must be a `ModelSource`, which can describe it.


@dataclass(frozen=True)
class Profile:
    """What one name for a voice stands for."""

    voice: str | None = None
    model: str | None = None
    description: str | None = None
    language: str | None = None
    speed: float | None = None


@dataclass(frozen=True)
class Settings:
    """The first of `models` is the default. With no `max_requests` or `max_wait`, they follow
    from each model's measured rate."""

    models: Sequence[ModelSpec] = ()
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    host: str = "127.0.0.1"
    api_key: str | None = field(default_factory=lambda: os.environ.get(KEY_VARIABLE), repr=False)
    allow_hosts: Sequence[str] = ()
    allow_origins: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    max_characters: int = 20_000
    max_requests: int | None = None
    max_queue: int = 32
    max_wait: float | None = None
    max_memory: float | None = None  # MB of weights
    idle_unload: float | None = None
    drain: float = 30.0
    engine_process: bool | None = None

    def __post_init__(self) -> None:
        # An empty key is most likely an unset variable, and must not open the server to all.
        if self.api_key is not None and not re.fullmatch("[!-~]+", self.api_key):
            raise InputError("the API key must be printable ASCII without spaces, and not empty")
        if self.engine_process and os.name != "posix":
            raise InputError("Windows has neither --engine-process nor --workers; leave them out")

    @property
    def max_message_bytes(self) -> int:
        return _BYTES_BESIDE_TEXT + _BYTES_PER_CHARACTER * self.max_characters
