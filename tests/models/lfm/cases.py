"""What was recorded from upstream's LFM2 package and the MLX port of LFM3, greedily in fp32."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.models.lfm.checkpoints import LFM2_TOKENS, LFM3_TOKENS

RECORDED = Path(__file__).with_name("recorded")
TEXT = "The quick brown fox jumps over the lazy dog."
CHAT = "Respond with interleaved text and audio."
# Only every seventh sample is kept. That still meets every place in a frame.
STRIDE = 7
LOGIT_STRIDE = 97
END = "end"


def tone(seconds, rate=16000):
    """A wobbling harmonic sweep with a little noise."""
    t = np.arange(int(seconds * rate)) / rate
    sweep = sum(np.sin(2 * np.pi * k * (110 * t + 40 * (t % 3) ** 2)) / k for k in range(1, 6))
    noise = np.random.RandomState(0).standard_normal(t.size)
    return (0.2 * sweep * (0.6 + 0.4 * np.sin(19 * t)) + 0.02 * noise).astype(np.float32), rate


@dataclass(frozen=True)
class Case:
    """`script` replaces a step's token, or makes its frame an end frame."""

    generation: int
    name: str
    task: str  # speech, transcription, interleaved or sequential
    system: str
    steps: int
    text: str | None = None
    clip: tuple | None = None  # the arguments of `tone`
    script: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    @property
    def path(self):
        return RECORDED / f"lfm{self.generation}-{self.name}.npz"

    def __str__(self):
        return self.path.stem


def _scripted(tokens, **steps):
    """From keywords like `text_end=[3, 9]`."""
    return {step: tokens.get(name, END) for name, found in steps.items() for step in found}


CASES = [
    Case(2, "speech", "speech", "Perform TTS. Use the US male voice.", 14, TEXT),
    Case(
        2,
        "speech-ends",
        "speech",
        "Perform TTS. Use the UK female voice.",
        9,
        "Two.",
        script={5: END},
        options={"voice": "uk-female"},
    ),
    Case(2, "transcription", "transcription", "Perform ASR.", 20, clip=(1.28,)),
    Case(2, "transcription-odd", "transcription", "Perform ASR.", 20, clip=(2.113, 22050)),
    Case(2, "chat", "interleaved", CHAT, 44, "Then this.", (1.5,)),
    # An early end frame and the nine tokens after it, a marker as text, then two trailing segments.
    Case(
        2,
        "chat-scripted",
        "interleaved",
        CHAT,
        70,
        "Tell me more.",
        script=_scripted(LFM2_TOKENS, audio_start=[2], end=[8, 47, 51], text_end=[31], im_end=[52]),
    ),
    Case(
        2,
        "sequential",
        "sequential",
        "Be brief.",
        30,
        "Hello.",
        script=_scripted(LFM2_TOKENS, text_end=[1], audio_start=[3, 12], end=[9, 16], im_end=[19]),
    ),
    Case(3, "speech", "speech", "Perform TTS in American English using a female voice.", 24, TEXT),
    Case(
        3,
        "speech-ends",
        "speech",
        "Perform TTS in French using a male voice.",
        9,
        "Très bien.",
        script={5: END},
        options={"voice": "male", "language": "fr"},
    ),
    Case(3, "transcription", "transcription", "Perform ASR.", 20, clip=(1.0,)),
    Case(
        3,
        "transcription-long",
        "transcription",
        "Perform ASR in German.",
        20,
        clip=(3.527,),
        options={"language": "de"},
    ),
    Case(3, "chat", "interleaved", CHAT, 44, "Then this.", (1.5,)),
    # Markers as text, a long tail, then from plain text into audio and into mixed blocks again.
    Case(
        3,
        "chat-scripted",
        "interleaved",
        CHAT,
        70,
        "Tell me more.",
        script=_scripted(
            LFM3_TOKENS,
            audio_start=[1, 37],
            mixed_start=[2, 43],
            text_end=[20, 56],
            end=[35, 41, 53],
        ),
    ),
    Case(
        3,
        "sequential",
        "sequential",
        "Be brief.",
        30,
        "Hello.",
        script=_scripted(LFM3_TOKENS, audio_start=[3], end=[9], im_end=[12]),
    ),
]


def save(case, steps, pcm, **arrays):
    """`steps` holds each step's token, or its frame as fed back."""
    np.savez_compressed(
        case.path,
        kinds=[np.ndim(step) for step in steps],
        tokens=np.array([step for step in steps if not np.ndim(step)], np.int32),
        codes=np.array([step for step in steps if np.ndim(step)], np.int16),
        samples=len(pcm),
        pcm=np.asarray(pcm, np.float32)[::STRIDE],
        **arrays,
    )
