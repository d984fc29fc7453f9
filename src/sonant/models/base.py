"""What the engine asks of a family.

Every model runs the same loop over programs that hand rows to each other through slot state:

    prefill programs -> "head" -> "step" -> "head" -> ...
                          '-> "codec"

"head" gives `frame` and, if the stop rule needs more than that, `signals`. "codec" takes `frame`
and gives `audio`. If that runs behind its frames, "codec" also gives each request's `tail`: the
samples still owed, as many as the zeros that `audio` began with. The inputs of "head" and "step"
come from a take's `feed`.

A model that also writes text has further heads, and a take says which one ends each step.
`dialogue.py` holds the rest of what such a model offers.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from sonant.arrays import Array
from sonant.audio.recordings import Recording
from sonant.backends.graph import Program
from sonant.errors import InputError
from sonant.weights.checkpoint import Origin

if TYPE_CHECKING:
    from sonant.models.dialogue import Dialogue

# The one reason for stopping that needs no second look.
END = "end"

# A family's own form of a voice. The engine caches it and hands it back.
VoiceT = TypeVar("VoiceT")
# A preset's name, a voice-state file, a clip to clone, or None where the model needs no voice.
VoiceSource = str | Path | Recording | None
# Runs an encoder over (inputs, steps) on the device, between other requests' frames. One of stage
# "codec" runs a few steps at a time, and one of stage "prefill" gets the whole clip in one call.
Encode = Callable[[str, Mapping[str, Array], int], dict[str, Array]]


@dataclass(frozen=True)
class Sampling:
    """As a model's defaults, None marks a setting that it does not have."""

    temperature: float
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None


@dataclass(frozen=True)
class Style:
    """How a request is to be spoken, with the model's defaults filled in."""

    sampling: Sampling
    settings: Any  # like `Model.settings`
    language: str | None = None  # ISO 639-1
    instruction: str | None = None
    raw: bool = False


@dataclass(frozen=True)
class Script:
    """One piece to say, in at least `minimum` frames and at most `cap`. For a raw request these
    hold only the caller's `max_frames`, which leaves upstream's own limits."""

    text: str
    style: Style
    seed: int
    minimum: int = 0
    cap: int | None = None

    def frames(self, longest: int) -> int:
        """The most that a take may make, given the family's own limit."""
        return min(longest, self.cap or longest)


class Segment(NamedTuple):
    """Steps for a program of stage "prefill", or of stage "codec" to prime the decoder."""

    program: str
    inputs: Mapping[str, Array]
    steps: int


class Prefix(NamedTuple):
    """The start of a prompt, run once and shared by all takes with an equal key."""

    key: Hashable
    segments: Callable[[], Sequence[Segment]]


class Take(ABC):
    """One attempt at one piece.

    Row i of each array in `feed` goes to the calls of step i, so there are `limit` rows. The take
    ends with `reason` after `limit` steps. A step makes one frame, unless `observe` says otherwise.
    Each row is contiguous, and has the type of its input.
    """

    # The program that ends the next step.
    head = "head"
    # Whether the family handles loops itself, in place of the engine's guard.
    guards_loops = False

    def __init__(
        self,
        prefix: Prefix | None,
        prompt: Sequence[Segment],
        feed: Mapping[str, Array],
        limit: int,
    ) -> None:
        self.prefix, self.prompt, self.feed = prefix, prompt, feed
        self.limit, self.reason = limit, "cap"

    @abstractmethod
    def observe(self, index: int, frame: Array, signals: Array | None) -> str | None:
        """The stop rule. Stopping at `index` drops this frame.

        A step that is not for the codec returns the text that it wrote, which may be empty.
        """

    def feed_row(self, name: str, index: int) -> Array:
        row: Array = self.feed[name][index]
        return row

    def stop(self, steps: int, reason: str) -> None:
        if steps <= self.limit:
            self.limit, self.reason = steps, reason

    def may_run_ahead(self) -> bool:
        """False while the frame in flight could still change the next head or row of `feed`."""
        return True


class Model(ABC, Generic[VoiceT]):
    name: str
    origin: Origin
    programs: Mapping[str, Program]
    sampling: Sampling
    # A frozen dataclass of the family's own options, which `settings.configure` overrides.
    settings: Any
    # The most that `length` may measure in one piece.
    piece_limit: int
    sample_rate = 24000
    frame_samples = 1920
    languages: Sequence[str] = ()  # empty if unknown
    # What it speaks when neither the request nor the text tells.
    fallback_language: str | None = None
    presets: Sequence[str] = ()
    default_voice: str | None = None
    # Samples that fade in at the start of every piece, and that lie between raw pieces.
    fade_in = 0
    raw_gap = 0
    # Reasons for stopping that mean the model said its text.
    good_endings: Sequence[str] = (END,)
    dialogue: "Dialogue | None" = None

    @abstractmethod
    def length(self, text: str) -> int: ...

    @abstractmethod
    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> VoiceT:
        """Runs on the caller's thread, and may download or encode. Raises VoiceError."""

    @abstractmethod
    def take(self, script: Script, voice: VoiceT) -> Take:
        """Runs on the caller's thread, so it must be safe from several at once."""

    def raw_pieces(self, text: str, style: Style) -> Sequence[str]:
        """Upstream's own preparation and splitting."""
        return [text]

    def encoders(self) -> tuple[Mapping[str, Program], Origin] | None:
        """The programs that `Encode` runs. They are loaded only when needed."""
        return None

    def check(self, style: Style, voice: VoiceT) -> None:
        """Refuses what this model cannot honour, naming the fix."""
        if style.instruction:
            raise InputError(f"{self.name} takes no instruction; leave it out")

    def example(self) -> dict[str, Any]:
        """Arguments that make a request valid, for warming up and for measuring."""
        return {}

    def voice_advice(self, name: str) -> str | None:
        """Where to find a voice that this model lacks, if the family knows."""
        return None

    def language_advice(self, language: str) -> str:
        return "`sonant models` lists each model's languages"

    def piece_seed(self, seed: int, index: int) -> int:
        return int.from_bytes(hashlib.blake2b(b"%d %d" % (seed, index), digest_size=8).digest())


class Variant(NamedTuple):
    summary: str
    languages: Sequence[str]
    presets: Sequence[str] = ()


class Family(ABC):
    """A family's package exports one of these as `family`. `options` override `Model.settings`."""

    name: str
    licence: str
    variants: Mapping[str, Variant]  # the default first
    # Hub ids and other names that stand for a variant.
    aliases: Mapping[str, str]

    @abstractmethod
    def load(self, variant: str, options: Mapping[str, object]) -> Model[Any]: ...

    @abstractmethod
    def load_random(self, variant: str, options: Mapping[str, object]) -> Model[Any]:
        """Random weights at the published size, which never end a piece, for measuring speed."""

    @abstractmethod
    def load_path(self, path: Path, options: Mapping[str, object]) -> Model[Any] | None:
        """None if the folder or file is not this family's."""

    @abstractmethod
    def is_cached(self, variant: str) -> bool: ...
