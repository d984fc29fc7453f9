"""Maya 2's sizes, its three pinned components, its named voices and its options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from sonant.layers.bounds import Range, Share, Temperature
from sonant.layers.mimi import Mimi
from sonant.layers.qwen3 import Qwen3
from sonant.models.files import Repo
from sonant.models.loops import PAUSE_MARGIN, LoopRule
from sonant.models.settings import FIXED
from sonant.weights.checkpoint import Tensor

FAMILY = "maya2"
NAMES = (
    *("Ahana", "Vaidehi", "Malini", "Charvi", "Jahnavi"),
    *("Nivedita", "Ishwari", "Vrinda", "Kayal", "Tanushree"),
    *("Anirban", "Nakul", "Vasant", "Siddhant", "Satvik"),
    *("Abhay", "Ritvik", "Sreekar", "Shaunak", "Akshat"),
)


class Component(NamedTuple):
    folder: str
    repo: Repo


RELEASE = Component(
    "maya2-native", Repo("maya-research/maya2-native", "1403b841a6af0f920781319e851d4d6bdeb596c6")
)
MIMI = Component("mimi", Repo("kyutai/mimi", "89091b3e466eb6a9d11e537bf26b144f194978f7"))
ECAPA = Component(
    "ecapa", Repo("speechbrain/spkrec-ecapa-voxceleb", "0f99f2d0ebe89ac095bcc5903c4dd8f72b367286")
)


CODEBOOKS = 32
CODEBOOK_SIZE = 2048
SPEAKER_SIZE = 192
DEPTH_HEADS = 16
TEXT_TABLE = "backbone.lm.model.embed_tokens.weight"

_BACKBONE = Qwen3(
    hidden_size=2048,
    intermediate_size=6144,
    num_hidden_layers=28,
    num_attention_heads=16,
    num_key_value_heads=8,
)
_MIMI = Mimi()


@dataclass(frozen=True)
class Config:
    backbone: Qwen3 = _BACKBONE
    mimi: Mimi = _MIMI
    vocabulary: int = 194_548
    anchor_width: int = 512
    depth_width: int = 1024
    depth_mlp_width: int = 3072
    depth_layers: int = 4
    depth_rank: int = 128

    @classmethod
    def of_tensors(cls, backbone: Qwen3, mimi: Mimi, tensors: Mapping[str, Tensor]) -> "Config":
        """No file states the other sizes. A tensor that is amiss is reported when it is read."""

        def size(name: str, axis: int, published: int) -> int:
            shape = tensors[name].shape if name in tensors else ()
            return shape[axis] if len(shape) == 2 and shape[axis] else published

        width = size("depth.code_up.weight", 0, cls.depth_width)
        layers = {name.split(".")[2] for name in tensors if name.startswith("depth.cross.")}
        return cls(
            backbone,
            mimi,
            vocabulary=size(TEXT_TABLE, 0, cls.vocabulary),
            anchor_width=size("speaker_anchor.fc1.weight", 0, cls.anchor_width),
            depth_width=cls.depth_width if width % DEPTH_HEADS else width,
            depth_mlp_width=size("depth.groups.0.0.f1.weight", 0, cls.depth_mlp_width),
            depth_layers=len(layers) or cls.depth_layers,
            depth_rank=size("depth.code_up.weight", 1, cls.depth_rank),
        )


LONGEST_PIECE = 1500  # frames
# Frames. It is just under the engine's limit on silence, so that a boost can still end a piece.
_PAUSE_STALL = 36


@dataclass(frozen=True)
class Settings:
    """What a request may set with `options`. The defaults are upstream's."""

    # How a recording is cloned: by its frames and transcript (icl), its speaker vector, or both.
    clone: Literal["auto", "icl_spk", "icl", "spk"] = "auto"

    penalty_window: Annotated[int, Range(1, LONGEST_PIECE), FIXED] = 12
    depth_temperature: Temperature = 0.7
    depth_top_k: Annotated[int, Range(0, 2048)] = 64

    stop_threshold: Annotated[float, Range(0, 2)] = 0.35
    stop_hazard: Annotated[float, Range(0, 2)] = 0.6
    min_frames: Annotated[int, Range(0, LONGEST_PIECE)] | None = None

    max_piece_frames: Annotated[int, Range(8, LONGEST_PIECE)] = LONGEST_PIECE
    cap_guard: bool = True
    cap_ratio: Annotated[float, Range(0, 100)] = 2.2
    cap_margin_s: Annotated[float, Range(0, 120)] = 1.2

    loop_guard: Literal["boost", "stop", "off"] = "boost"
    loop_boost: Annotated[float, Range(0, 1000)] = 4.0
    loop_backstop: Annotated[int, Range(0, LONGEST_PIECE)] = 24
    loop_every: Annotated[int, Range(1, LONGEST_PIECE)] = 2
    loop_stall: Annotated[int, Range(2, 256)] = LoopRule.stall
    loop_window: Annotated[int, Range(3, 256)] = LoopRule.window
    loop_period: Annotated[int, Range(2, 128)] = LoopRule.longest_period
    loop_agreement: Share = LoopRule.agreement
    # How long the loop guard looks away after each of these. None exempts nothing.
    tag_hold_s: Annotated[float, Range(0, 120)] | None = 4.0
    filler_hold_s: Annotated[float, Range(0, 120)] | None = 2.5
    speaker_hold_s: Annotated[float, Range(0, 120)] | None = 2.0

    context_size: Annotated[int, Range(64, 4096), FIXED] = 4096  # positions
    piece_frames: Annotated[int, Range(16, 1000), FIXED] = 250
    gap_s: Annotated[float, Range(0, 10), FIXED] = 0.15

    def loop_rule(self, raw: bool) -> LoopRule:
        """Upstream's rule takes real pauses of 2.4 s for a loop, so only `raw` keeps to it."""
        # The setting's own default cannot change, since stored narration is keyed by it.
        stall = self.loop_stall if raw or self.loop_stall != LoopRule.stall else _PAUSE_STALL
        margin = None if raw else PAUSE_MARGIN
        return LoopRule(stall, self.loop_window, self.loop_period, self.loop_agreement, margin)
