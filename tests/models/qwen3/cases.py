"""The requests whose outputs under upstream's package are recorded."""

from dataclasses import dataclass, field
from pathlib import Path

import sonant
from sonant.audio.recordings import read_voice_clip
from tests.models.qwen3.checkpoints import eager_to_end, write_checkpoint

RECORDED = Path(__file__).with_name("recorded") / "upstream.npz"
THINNING = 11  # One sample in this many is kept.
SEED = 5
TEXT = "The quick brown fox jumps."
CHECKPOINTS = {
    "0.6b-custom-voice": ("0.6b-custom-voice",),
    "1.7b-custom-voice": ("1.7b-custom-voice",),
    "1.7b-voice-design": ("1.7b-voice-design",),
    "0.6b-base": ("0.6b-base",),
    "1.7b-base": ("1.7b-base",),
    "ending": ("0.6b-custom-voice", eager_to_end),
}


def clip(samples):
    audio = read_voice_clip(Path(__file__).parents[2] / "data/john.wav").audio
    return audio[:samples], 24000


def write(parent, checkpoint):
    return write_checkpoint(parent / checkpoint, *CHECKPOINTS[checkpoint])


@dataclass(frozen=True)
class Case:
    checkpoint: str
    arguments: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    text: str = TEXT
    frames: int = 8

    def request(self):
        usual = {"temperature": 0, "seed": SEED, "max_frames": self.frames, "raw": True}
        return sonant.Request(self.text, **usual | self.arguments, options=self.options)


_RYAN = {"voice": "ryan", "language": "en"}
# The clips end in the first half of a frame, in the second half, and with a frame.
_IN_CONTEXT = {"voice": clip(14 * 1920 + 333), "ref_text": "Hi there.", "language": "de"}
_WORDY = {"voice": clip(7 * 1920 + 1501), "ref_text": "Far more tokens than frames."}
_WHOLE_FRAMES = {"voice": clip(30 * 1920), "ref_text": "It's over."}
_MODES = {
    "preset": ("0.6b-custom-voice", _RYAN),
    "style": ("1.7b-custom-voice", {"voice": "Vivian", "instruction": "Be the fox."}),
    "design": ("1.7b-voice-design", {"instruction": "A low voice.", "language": "ja"}),
    "vector": ("0.6b-base", {"voice": clip(40000), "language": "fr"}),
    "in context": ("1.7b-base", _IN_CONTEXT),
    "long transcript": ("0.6b-base", _WORDY),
}
CASES = {
    f"{mode}, {feed}": Case(*case, {"feed": feed})
    for mode, case in _MODES.items()
    for feed in ("whole", "stream")
}
CASES |= {
    "auto": Case("0.6b-custom-voice", {"voice": "ryan"}),
    "dialect under auto": Case("0.6b-custom-voice", {"voice": "eric"}),
    "dialect under Chinese": Case("0.6b-custom-voice", {"voice": "dylan", "language": "zh"}),
    "no dialect under Korean": Case("0.6b-custom-voice", {"voice": "eric", "language": "ko"}),
    "no description": Case("1.7b-voice-design"),
    "odd text": Case("0.6b-custom-voice", _RYAN, text="\nAn iPhone's 12 cafe\u0301s, 你好!\n"),
    "text runs out": Case("0.6b-custom-voice", _RYAN, {"feed": "stream"}, text="Hi."),
    "past the window": Case("0.6b-custom-voice", {"voice": "serena"}, frames=100),
    "in context past the window": Case("0.6b-base", _WHOLE_FRAMES, text="Go.", frames=60),
    "vector despite a transcript": Case("1.7b-base", _IN_CONTEXT, {"clone": "speaker_vector"}),
    "usual sampling": Case("1.7b-custom-voice", _RYAN | {"temperature": 0.9}, frames=12),
    "separate samplers": Case(
        "0.6b-custom-voice",
        _RYAN | {"temperature": 0.3, "top_k": 8, "top_p": 0.8, "repetition_penalty": 1.6},
        {"predictor_temperature": 1.4, "predictor_top_k": 20, "predictor_top_p": 0.6},
        frames=12,
    ),
    "an end": Case("ending", _RYAN, frames=60),
    "a sampled end": Case("ending", _RYAN | {"temperature": 0.9}, frames=60),
}
