"""What an operator chooses, and the limits that nobody does."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sonant.engine.request import Options
from sonant.errors import InputError

KEY_VARIABLE = "SONANT_API_KEY"
MAX_UPLOAD_BYTES = 25 << 20
MAX_UPLOADS = 4  # at once
MAX_RECORDING_S = 600  # to transcribe
MAX_CONTEXTS = 16  # on one socket
MAX_BUFFERED_S = 600  # of audio, in a reply that is sent whole
# A peer that neither sends nor reads what it should for this long is cut off.
STALL_S = 60.0
# A piece's words are known only after its last chunk, and the next chunk may be far off.
WORDS_EVERY_S = 0.1
# Those that wait for one new voice each hold a thread, and others must still get one.
THREADS = 128

# A character can take twelve bytes of JSON, as an escaped surrogate pair.
_BYTES_PER_CHARACTER = 12
_BYTES_BESIDE_TEXT = 64 << 10


@dataclass(frozen=True)
class Settings:
    """`defaults` holds what a request leaves out. With no `max_requests`, it is measured."""

    host: str = "127.0.0.1"
    api_key: str | None = field(default_factory=lambda: os.environ.get(KEY_VARIABLE), repr=False)
    allow_hosts: Sequence[str] = ()
    allow_origins: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    defaults: Options = field(default_factory=Options)
    max_characters: int = 20_000
    max_requests: int | None = None
    max_queue: int = 32
    max_wait: float = 0.25
    idle_unload: float | None = None
    drain: float = 30.0
    engine_process: bool | None = None

    def __post_init__(self) -> None:
        # An empty key is most likely an unset variable, and must not open the server to all.
        if self.api_key is not None and not re.fullmatch("[!-~]+", self.api_key):
            raise InputError("the API key must be printable ASCII without spaces, and not empty")
        if self.engine_process and os.name != "posix":
            raise InputError("the engine cannot have its own process on Windows; leave that out")

    @property
    def max_message_bytes(self) -> int:
        return _BYTES_BESIDE_TEXT + _BYTES_PER_CHARACTER * self.max_characters
