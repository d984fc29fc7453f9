"""What a request may set with `options`. The defaults are the makers'."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sonant.models.loops import LoopRule

LONGEST_PIECE = 1500  # frames


def _within(default: float | None, lowest: float, highest: float, *, fixed: bool = False) -> Any:
    return field(default=default, metadata={"range": (lowest, highest), "fixed": fixed})


@dataclass(frozen=True)
class Settings:
    # How a recording is cloned: by its frames and transcript (icl), its speaker vector, or both.
    clone: Literal["auto", "icl_spk", "icl", "spk"] = "auto"

    penalty_window: int = _within(12, 1, LONGEST_PIECE, fixed=True)
    depth_temperature: float = _within(0.7, 0, 10)
    depth_top_k: int = _within(64, 0, 2048)

    stop_threshold: float = _within(0.35, 0, 2)
    stop_hazard: float = _within(0.6, 0, 2)
    min_frames: int | None = _within(None, 0, LONGEST_PIECE)

    cap_guard: bool = True
    cap_ratio: float = _within(2.2, 0, 100)
    cap_margin_s: float = _within(1.2, 0, 120)

    loop_guard: Literal["boost", "stop", "off"] = "boost"
    loop_boost: float = _within(4.0, 0, 1000)
    loop_backstop: int = _within(24, 0, LONGEST_PIECE)
    loop_every: int = _within(2, 1, LONGEST_PIECE)
    loop_stall: int = _within(LoopRule.stall, 2, 256)
    loop_window: int = _within(LoopRule.window, 3, 256)
    loop_period: int = _within(LoopRule.longest_period, 2, 128)
    loop_agreement: float = _within(LoopRule.agreement, 0, 1)
    # How long the loop guard looks away after each of these. None exempts nothing.
    tag_hold_s: float | None = _within(4.0, 0, 120)
    filler_hold_s: float | None = _within(2.5, 0, 120)
    speaker_hold_s: float | None = _within(2.0, 0, 120)

    piece_frames: int = _within(250, 16, 1000, fixed=True)
    gap_s: float = _within(0.15, 0, 10, fixed=True)

    @property
    def loop_rule(self) -> LoopRule:
        return LoopRule(self.loop_stall, self.loop_window, self.loop_period, self.loop_agreement)
