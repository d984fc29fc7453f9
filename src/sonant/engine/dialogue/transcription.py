"""Speech to text: a whole recording, cut at pauses, or audio as it arrives."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording, Source, read_chunk, read_whole, split_at_pauses
from sonant.audio.resample import Resampler
from sonant.audio.samples import check_rate
from sonant.audio.turns import LENIENT_THRESHOLD, TurnDetector, has_speech
from sonant.engine.core.messages import SILENCE
from sonant.engine.dialogue.turns import History, Turn, dialogue_of
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.prepare import known_language
from sonant.engine.results import CANCELLED
from sonant.errors import InputError
from sonant.models.dialogue import Dialogue, Live
from sonant.text import guess_language

LONGEST_S = 4 * 3600
# Live words come after their audio, so the model goes on writing this long after any speech.
_LIVE_PATIENCE_S = 2.5


@dataclass(frozen=True)
class TranscriptPiece:
    """`reason` is `end`, `silence` if it holds no speech, or `cap` if the model never stopped."""

    text: str
    start_s: float
    end_s: float
    reason: str


@dataclass(frozen=True)
class Transcript:
    """A long recording is cut at pauses, and has a piece for each stretch."""

    text: str
    audio_s: float
    pieces: Sequence[TranscriptPiece]


def transcribe(
    client: Client, source: Source, language: str | None, stop: Future[None] | None = None
) -> Transcript:
    """Once any thread completes `stop`, this soon returns whatever has been written."""
    dialogue = dialogue_of(client, "transcribe")
    if not isinstance(language, str | None):
        raise InputError(f"language must be a str, not {type(language).__name__}")
    code = known_language(language, client.model, "understand")
    release, pieces = client.admit(), list[TranscriptPiece]()
    under_way = deque[tuple[Turn | None, float, float]]()

    def start(clip: Recording) -> Turn | None:
        if (turn := _start(client, dialogue, clip, code)) and stop:
            stop.add_done_callback(lambda _: turn.close())
        return turn

    def finish_oldest() -> None:
        turn, start_s, end_s = under_way.popleft()
        text, reason = "", SILENCE
        if turn:
            text, reason = turn.text().strip(), turn.result.reason if turn.result else CANCELLED
        pieces.append(TranscriptPiece(text, start_s, end_s, reason))

    try:
        recording, start_s = read_whole(source, LONGEST_S), 0.0
        for clip in split_at_pauses(recording, dialogue.longest_clip_s):
            if stop and stop.done():
                break
            under_way.append((start(clip), start_s, start_s + clip.seconds))
            start_s += clip.seconds
            if len(under_way) > client.limits.bulk_sequences:
                finish_oldest()
        while under_way:
            finish_oldest()
    finally:
        for turn, _, _ in under_way:
            if turn:
                turn.close()
        release()
    texts = [piece.text for piece in pieces if piece.text]
    return Transcript(_gap("".join(texts)).join(texts), recording.seconds, tuple(pieces))


def transcribe_live(
    client: Client, chunks: Iterable[Array], sample_rate: int
) -> Generator[str, None, None]:
    if (live := dialogue_of(client, "transcribe").live) is None:
        raise InputError(f"{client.model.name} has no live mode; transcribe a whole recording")
    if isinstance(chunks, str | bytes | np.ndarray) or not isinstance(chunks, Iterable):
        raise InputError("live transcription takes an iterable of arrays of samples")
    return _follow(client, live, resampled(chunks, check_rate(sample_rate), live.rate))


def _start(
    client: Client, dialogue: Dialogue, clip: Recording, language: str | None
) -> Turn | None:
    if not has_speech(clip):  # The model would invent words.
        return None
    history = History()
    exchange = dialogue.transcription(dialogue.hear(clip, client.encode), language)
    history.restart(exchange.opening)
    history.prompt(exchange.answer.sequence, exchange.prompt)
    return Turn(client, exchange.answer, bulk=True)


def _gap(text: str) -> str:
    return "" if guess_language(text) in ("ja", "zh") else " "


def resampled(chunks: Iterable[Array], rate: int, target: int) -> Iterator[Floats]:
    resampler = Resampler(rate, target)
    for chunk in chunks:
        yield resampler.process(read_chunk(chunk, rate))
    yield resampler.finish()


def _follow(client: Client, live: Live, audio: Iterable[Floats]) -> Generator[str, None, None]:
    detector = TurnDetector(live.rate, threshold=LENIENT_THRESHOLD, silence_s=_LIVE_PATIENCE_S)

    def detected() -> Iterator[Floats]:
        """A tenth of a second at a time, so that the detector is where the model is."""
        for chunk in audio:
            for part in np.array_split(chunk, 10 * len(chunk) // live.rate + 1):
                detector.process(part)
                yield part

    release, history = client.admit(), History()
    written = restarted = False
    try:
        with client.encoder_stream() as encode:
            for opening, rows, answer in live.transcribe(detected(), encode):
                if opening is not None:
                    history.restart(opening)
                    restarted = True
                if not detector.speaking:  # The model will hear this, but writes nothing for it.
                    history.extend(np.concatenate([rows, answer.replay()]))
                    continue
                turn = Turn(client, answer, keep=history.prompt(answer.sequence, rows))
                text = turn.text()
                history.extend(np.concatenate([rows, answer.replay()]), turn.result)
                if restarted and text.strip():  # A fresh context knows of no words before it.
                    text, restarted = " " * written + text.lstrip(), False
                if text and not restarted:
                    written = True
                    yield text
    finally:
        release()
