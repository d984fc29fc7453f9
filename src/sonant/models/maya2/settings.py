"""What a request may set with `options`. The defaults are upstream's."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sonant.layers.bounds import Range, Share, Temperature
from sonant.models.loops import LoopRule
from sonant.models.settings import FIXED

LONGEST_PIECE = 1500  # frames


@dataclass(frozen=True)
class Settings:
    # How a recording is cloned: by its frames and transcript (icl), its speaker vector, or both.
    clone: Literal["auto", "icl_spk", "icl", "spk"] = "auto"

    penalty_window: Annotated[int, Range(1, LONGEST_PIECE), FIXED] = 12
    depth_temperature: Temperature = 0.7
    depth_top_k: Annotated[int, Range(0, 2048)] = 64

    stop_threshold: Annotated[float, Range(0, 2)] = 0.35
    stop_hazard: Annotated[float, Range(0, 2)] = 0.6
    min_frames: Annotated[int, Range(0, LONGEST_PIECE)] | None = None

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

    piece_frames: Annotated[int, Range(16, 1000), FIXED] = 250
    gap_s: Annotated[float, Range(0, 10), FIXED] = 0.15

    @property
    def loop_rule(self) -> LoopRule:
        return LoopRule(self.loop_stall, self.loop_window, self.loop_period, self.loop_agreement)
