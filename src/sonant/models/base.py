"""What the engine asks of a family.

Every model runs the same loop over programs that hand rows to each other through slot state:

    prefill programs -> "head" -> "step" -> "head" -> ...
                          '-> "codec"

"head" gives `frame` and, if the stop rule needs more than that, `signals`. It may also give
`scores`, which go to the front end with the frame's audio. "codec" takes `frame` and gives `audio`.
If that runs behind its frames, "codec" also gives each request's `tail`: the samples still owed, as
many as the zeros that `audio` began with.

A `Model` has two sides, which may run in different processes. In the front end it turns a text
into a `Sequence`, which is plain data. In the core it gives its programs and a `StopRule`.

A model that also writes text has further heads, and its stop rule says which one ends each step.
`dialogue.py` holds the rest of what such a model offers.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording
from sonant.backends.graph import Program
from sonant.backends.ops import Value
from sonant.errors import InputError
from sonant.models.alignment import Alignment, span_rows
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
# Of several programs, each takes the outputs of the one before.
Encode = Callable[[str | tuple[str, ...], Mapping[str, Array], int], dict[str, Array]]


@dataclass(frozen=True)
class Sampling:
    """As a model's defaults, None marks a setting that it does not have."""

    temperature: float
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None


@dataclass(frozen=True)
class GenerationParams:
    """How a request is to be spoken, with the model's defaults filled in."""

    sampling: Sampling
    settings: Any  # like `Model.settings`
    language: str | None = None  # ISO 639-1
    instruction: str | None = None
    raw: bool = False


@dataclass(frozen=True)
class SequenceSpec:
    """One piece to say, in at least `minimum` frames and at most `cap`. For a raw request these
    hold only the caller's `max_frames`, which leaves upstream's own limits."""

    text: str
    params: GenerationParams
    seed: int
    minimum: int = 0
    cap: int | None = None

    def frames(self, longest: int) -> int:
        """The most that the sequence may make, given the family's own limit."""
        return min(longest, self.cap or longest)


class Segment(NamedTuple):
    """Steps for a program of stage "prefill", or of stage "codec" to prime the decoder."""

    program: str
    inputs: Mapping[str, Array]
    steps: int

    def rows(self, name: str, value: Value, first: int, steps: int) -> Array:
        """The rows of one input that some of its steps need."""
        rows = self.inputs[name].reshape(-1, value.channels)
        rows = rows[first * value.rows : (first + steps) * value.rows] if value.stepped else rows
        return np.ascontiguousarray(rows, value.dtype)


class Prefix(NamedTuple):
    """The start of a prompt, run once and shared by the sequences of one voice with an equal key.

    The key is plain data. `segments` is called only when the core lacks the prefix.
    """

    key: Hashable
    segments: Callable[[], list[Segment] | None]


# A row for each step, of which the last serves any later steps. Or random draws, which the core
# makes as it needs them: a picklable function from a count of steps to endless blocks of that many.
StepInput = Array | Callable[[int], Iterator[Array]]


@dataclass(slots=True)
class Sequence:
    """One attempt at one piece, as the core runs it.

    `inputs` go to "step" and "head", and `stop` to the family's `StopRule`. Unless that rule ends
    it sooner, the sequence ends with `reason` after `limit` steps.
    """

    prefix: Prefix | None
    prompt: list[Segment]
    inputs: Mapping[str, StepInput]
    limit: int
    stop: Any = None
    reason: str = "cap"
    head: str = "head"  # the program that ends the first step
    text_tokens: tuple[int, ...] = ()  # that its `scores` are over

    def all_inputs(self) -> dict[str, Array]:
        """A row for every step."""
        steps = np.arange(self.limit)
        return {
            name: next(source(self.limit))
            if callable(source)
            else source.take(steps, 0, mode="clip")
            for name, source in self.inputs.items()
        }

    def whole_prompt(self) -> list[Segment]:
        return [*((self.prefix and self.prefix.segments()) or ()), *self.prompt]


class Stop(NamedTuple):
    """A row of a batch ends after `limit` steps. A limit of this step's index drops its frame."""

    row: int
    limit: int
    reason: str


class StopRule(ABC):
    """Decides when sequences end, a batch at a time. Its state is arrays indexed by slot."""

    # Whether the family handles loops itself, in place of the engine's guard.
    guards_loops = False
    # Whether `check` changes nothing, so that it can take several steps of a slot at once.
    stateless = False

    def __init__(self, slots: int) -> None:
        self.next_head = np.zeros(slots, np.int64)  # an index into `Model.heads`
        self.blocking = np.zeros(slots, bool)  # The next step depends on the one in flight.
        self.silent = np.zeros(slots, bool)  # The step just checked made no frame for the codec.
        self.loop_boosts = np.zeros(slots, np.int64)

    def reset(self, slot: int, head: int) -> None:
        self.next_head[slot], self.blocking[slot], self.silent[slot] = head, False, False

    def start(self, slot: int, sequence: Sequence) -> None:  # noqa: B027 (A rule may have no state.)
        """Readies the family's own state for the slot, after `reset`."""

    @abstractmethod
    def check(
        self, slots: Array, steps: Array, limits: Array, outputs: Mapping[str, Array]
    ) -> Iterable[Stop]:
        """Takes a head's outputs for step `steps` of each slot."""

    def step_input(self, name: str, slots: Array, steps: Array) -> Array | None:
        """The rows of an input that depends on earlier steps. None uses the sequence's own."""
        return None


class Model(ABC, Generic[VoiceT]):
    name: str
    origin: Origin
    programs: Mapping[str, Program]
    # Reads the same model in another process. The registry sets it.
    reload: Callable[[], "Model[Any]"]
    sampling: Sampling
    # A frozen dataclass of the family's own options, which `settings.configure` overrides.
    settings: Any
    # The most that `length` may measure in one piece.
    piece_limit: int
    # The programs that can end a step. Only the first makes frames.
    heads: tuple[str, ...] = ("head",)
    positions = 4096  # in one context
    # Whether the first of the head's `signals` says how near speech is to its end.
    scores_end = False
    sample_rate = 24000
    frame_samples = 1920
    languages: Collection[str] = ()  # empty if unknown
    # What it speaks when neither the request nor the text tells.
    fallback_language: str | None = None
    presets: Collection[str] = ()
    default_voice: str | None = None
    # Samples that fade in at the start of every piece, and that lie between raw pieces.
    fade_in = 0
    raw_gap = 0
    # Reasons for stopping that mean the model said its text.
    good_endings: Collection[str] = (END,)
    clones = False
    takes_instruction = False
    alignment: Alignment | None = None
    dialogue: "Dialogue | None" = None

    @property
    def frame_s(self) -> float:
        return self.frame_samples / self.sample_rate

    @abstractmethod
    def length(self, text: str) -> int: ...

    @abstractmethod
    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> VoiceT:
        """Runs on the caller's thread, and may download or encode. Raises VoiceError."""

    @abstractmethod
    def sequence(self, spec: SequenceSpec, voice: VoiceT) -> Sequence:
        """Runs on the caller's thread, so it must be safe from several at once."""

    @abstractmethod
    def stop_rule(self, slots: int) -> StopRule: ...

    def with_span(self, sequence: Sequence, ids: list[int], first: int, prompt: int) -> Sequence:
        """Has any alignment heads score these tokens, from position `first` of the whole prompt."""
        if self.alignment and "span" in self.programs["step"].inputs:
            sequence.text_tokens = tuple(ids) if len(ids) <= self.alignment.width else ()
            span = span_rows(first, len(sequence.text_tokens), prompt)
            sequence.inputs = {**sequence.inputs, "span": span}
        return sequence

    def raw_pieces(self, text: str, params: GenerationParams) -> list[str]:
        """Upstream's own preparation and splitting."""
        return [text]

    def encoders(self) -> tuple[Mapping[str, Program], Origin] | None:
        """The programs that `Encode` runs. They are loaded only when needed."""
        return None

    def encode_audio(self, audio: Floats, encode: Encode) -> Array:
        """The frames that the codec would decode to this audio."""
        raise InputError(f"{self.name} has no encoder for its codec")

    def decodable(self, frames: Array) -> Array:
        """A mask of the frames that stand for sound."""
        return np.ones(len(frames), bool)

    def check(self, params: GenerationParams, voice: VoiceT) -> None:
        """Refuses what this model cannot honour, naming the fix."""
        if params.instruction and not self.takes_instruction:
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
    languages: Collection[str]
    presets: Collection[str] = ()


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
