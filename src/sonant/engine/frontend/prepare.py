"""One request in the front end: its text becomes sequences, and their results its statistics."""

import logging
import math
import secrets
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from sonant.arrays import Floats, end_to_end
from sonant.audio.stretch import Stretcher
from sonant.audio.subtitles import TimedWord
from sonant.engine.core.messages import MAX_FRAMES, NON_FINITE, Finished, Submission
from sonant.engine.frontend.audio import RawShaper, Shaper
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.mailbox import Chunk
from sonant.engine.request import Request
from sonant.engine.results import EMPTY, SHORT, Meter, PieceStats, Stats
from sonant.errors import GenerationError, InputError
from sonant.models.base import GenerationParams, Model, Prefix, Sampling, Sequence, SequenceSpec
from sonant.models.settings import configure
from sonant.text import (
    PAUSES_S,
    SHORT_SILENCE,
    Omission,
    Piece,
    Reading,
    guess_language,
    language_code,
    language_name,
    last_word,
    read_pieces,
    speaking_seconds,
)
from sonant.timing.attention import AttentionPath, coverage_fault, last_word_token
from sonant.timing.words import USUAL_PACE, WordTimer, WrittenWord, as_written

_RETRIES = 2
# The fastest and the slowest of believable speech, against an ordinary pace.
_FASTEST, _SLOWEST, _SPARE_S = 0.3, 3.0, 2.0
# Sound may go on for this long after the last word should be over.
_OVERRUN_S = 1.5
_log = logging.getLogger("sonant")


class Attempt:
    """One try at one piece, and the audio that it gives. A piece with no text is only its pause."""

    def __init__(self, request: "PreparedRequest", piece: Piece, index: int, number: int) -> None:
        model = request.model
        self.piece, self.index, self.number = piece, index, number
        self.usual_frames = speaking_seconds(piece.text) / model.frame_s
        self.result = Finished(0, EMPTY)
        self.samples = self.cap = 0
        self.first_audio_at: float | None = None
        self.tokens: tuple[int, ...] = ()  # that the model's alignment heads score
        self.focus: list[int] = []
        self.timer: WordTimer | None = None
        self.untimed: Iterator[WrittenWord] = iter(())
        rate, raw = model.sample_rate, request.request.raw
        self.shaper = RawShaper(model.fade_in) if raw else Shaper(rate, model.frame_samples)
        self._stretcher = Stretcher(request.speed, rate) if request.speed != 1 else None

    @property
    def fewest_frames(self) -> int:
        return int(_FASTEST * self.usual_frames)

    def add(self, chunk: Chunk) -> Floats:
        self.focus += chunk.focus
        if self.timer:
            self.timer.add(chunk.frames, end_to_end([chunk.power]), end_to_end([chunk.scores]))
        if len(audio := self.shaper.add(chunk)):
            self.first_audio_at = self.first_audio_at or chunk.made_at
            audio = self._stretcher.process(audio) if self._stretcher else audio
        self.samples += len(audio)
        return audio

    def finish(self, result: Finished) -> Floats:
        self.result, audio = result, self.shaper.finish(result.peak_power)
        if self._stretcher:
            audio = end_to_end([self._stretcher.process(audio), self._stretcher.finish()])
        self.samples += len(audio)
        return audio


class PreparedRequest:
    """Making one checks the request against the model, and may download or encode its voice."""

    def __init__(self, request: Request, client: Client) -> None:
        model = client.model
        self.request, self.model, self._voices = request, model, client.voices
        self.speed = float(request.speed or 1)
        self.meter = Meter(seed_of(request), model.sample_rate)
        self.params = generation_params(request, model, model.sampling)
        if request.raw and request.word_timings:
            raise InputError("a raw request has no word timings; leave one of the two out")
        self._tagged: dict[str | None, tuple[Hashable, Any]] = {None: client.voices.get(request)}
        model.check(self.params, self._tagged[None][1])

        self.written = request.text  # A live text grows here, if its words are wanted.
        self.words: list[TimedWord] = []
        self.stopped: str | None = None  # why, if it ended before its text did
        self._pieces: list[PieceStats] = []
        self._omitted: list[Omission] = []
        self._samples, self._pace = 0, USUAL_PACE
        self._warned_of: set[str] = set()

    @property
    def reading(self) -> Reading:
        languages = self.model.languages
        return Reading(
            self.params.language or (next(iter(languages)) if len(languages) == 1 else None),
            self.model.length,
            self.model.piece_limit,
            self.request.normalize,
            self.request.pronunciations or {},
            self.model.fallback_language,
        )

    def raw_pieces(self, text: str) -> list[Piece]:
        text = text.encode(errors="replace").decode()  # Tokenizers refuse lone surrogates.
        pieces = self.model.raw_pieces(text, self.params) if text.strip() else ()
        return [Piece(piece, (), "sentence", None) for piece in pieces]

    def audible(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Notes what the pieces left out, and drops any that carry nothing else."""
        for piece in pieces:
            self._omitted += piece.omitted
            if piece.text or piece.pause_s or not piece.omitted:
                yield piece

    def pieces(self) -> Iterator[Piece]:
        """Of a whole text. The last has no pause after it, unless one is written there."""
        text, raw, timed = self.request.text, self.request.raw, self.request.word_timings
        pieces = self.audible(
            self.raw_pieces(text) if raw else read_pieces(text, self.reading, words=timed)
        )
        piece = next(pieces, SHORT_SILENCE)
        for following in pieces:
            yield piece
            piece = following
        yield replace(piece, pause_s=piece.pause_s or 0.0)

    def has_voice(self, piece: Piece) -> bool:
        """Whether its voice is ready, so that making its sequence is quick."""
        return piece.voice in self._tagged

    def sequence(self, attempt: Attempt) -> Sequence:
        model, piece = self.model, attempt.piece
        self._warn_of_foreign_scripts(piece.text)
        if piece.voice and not self.has_voice(piece):
            self._tagged[piece.voice] = self._voices.get_tagged(piece.voice, self.request)
            model.check(self.params, self._tagged[piece.voice][1])
        key, voice = self._tagged[piece.voice]
        minimum, cap = 0, self.request.max_frames
        if not self.request.raw:
            slowest = math.ceil(_SLOWEST * attempt.usual_frames + _SPARE_S / model.frame_s)
            minimum, cap = attempt.fewest_frames, min(slowest, cap or slowest)
        seed = model.piece_seed(self.meter.seed + attempt.number, attempt.index)
        sequence = model.sequence(SequenceSpec(piece.text, self.params, seed, minimum, cap), voice)
        if prefix := sequence.prefix:
            sequence.prefix = Prefix((key, prefix.key), prefix.segments)
        attempt.cap, attempt.tokens = sequence.limit, sequence.text_tokens
        if self.request.word_timings and piece.words:
            written = list(as_written(piece.words, self.written))
            attempt.untimed, words = iter(written), [word.spoken for word in written]
            heads = model.alignment if attempt.tokens else None
            path = heads and AttentionPath(attempt.tokens, heads.decode, heads.offset_s)
            attempt.timer = WordTimer(words, model.frame_s, path)
        return sequence

    def submission(self, attempt: Attempt, stream: int, *, listening: bool) -> Submission:
        return Submission(
            stream,
            self.sequence(attempt),
            self.speed if listening else None,
            self.pause(attempt.piece) / self.speed / self.model.sample_rate,
            self.request.max_frames,
            guarded=not self.request.raw,
        )

    def fault(self, attempt: Attempt) -> str | None:
        """Why an attempt's audio may not match its text."""
        reason, frames = attempt.result.reason, attempt.result.frames
        if not attempt.piece.text or reason == MAX_FRAMES:
            return None
        if reason not in self.model.good_endings:
            return reason
        if self.request.raw:
            return None
        if frames <= attempt.fewest_frames + 1:  # One that ends as soon as it may wanted to sooner.
            return SHORT
        if not (attempt.tokens and self.model.alignment):
            return None
        word, model = last_word(attempt.piece.text), self.model
        last_token = last_word_token(attempt.tokens, self.model.alignment.decode, word)
        spare_frames = (_SLOWEST * speaking_seconds(word) + _OVERRUN_S) / model.frame_s
        sounding = frames - attempt.shaper.quiet // model.frame_samples
        return coverage_fault(attempt.focus[:sounding], last_token, spare_frames)

    def time_words(self, attempt: Attempt, *, final: bool = False) -> None:
        """Adds to `words` those of the current piece whose times are now settled."""
        timer, shaper, rate = attempt.timer, attempt.shaper, self.model.sample_rate
        if not timer or shaper.trimmed is None:
            return
        onset_s, end_s = ((shaper.trimmed + at) / rate for at in shaper.sound)
        cut = attempt.result.reason == MAX_FRAMES
        origin_s = (self._samples - shaper.trimmed / self.speed) / rate
        spans, pace = timer.settle(onset_s, end_s if final else None, self._pace, cut=cut)
        self._pace = pace if final else self._pace
        for *span, aligned in spans:
            start, end = (origin_s + time / self.speed for time in span)
            self.words.append(next(attempt.untimed).timed(self.written, start, end, aligned))

    def may_retry(self, attempt: Attempt) -> bool:
        # A greedy attempt would come out the same, and max_frames allows no more.
        barred = self.request.raw or self.request.max_frames or not self.params.sampling.temperature
        return not barred and attempt.number < _RETRIES

    def best(self, attempts: list[Attempt]) -> Attempt:
        def badness(attempt: Attempt) -> tuple[bool, bool, float]:
            distance = abs(attempt.result.frames - attempt.usual_frames)
            return attempt.result.reason == NON_FINITE, self.fault(attempt) is not None, distance

        return min(attempts, key=badness) if len(attempts) > 1 else attempts[0]

    def record(self, kept: Attempt, attempts: Iterable[Attempt] = ()) -> int:
        """Accounts for the next piece, and returns the samples of silence that follow it."""
        result, meter = kept.result, self.meter
        require_finite(result, self.model)
        others = [attempt for attempt in attempts if attempt is not kept]
        for attempt in (kept, *others):
            meter.add_seconds(attempt.result.seconds)
        meter.frames += result.frames
        meter.first_audio_at = meter.first_audio_at or kept.first_audio_at
        if result.reason == MAX_FRAMES:
            self.stopped = MAX_FRAMES
        if (fault := self.fault(kept)) or result.frames:
            self._record_piece(kept, fault, tuple(self.fault(a) or a.result.reason for a in others))
        missing = max(self.pause(kept.piece) - kept.shaper.quiet, 0)
        silence = round(missing / self.speed) * (meter.frames != self.request.max_frames)
        self._samples += kept.samples + silence
        return silence

    def stats(self, samples: int) -> Stats:
        pieces = tuple(self._pieces)
        doubts = [] if self.request.raw else [piece.reason for piece in pieces if piece.doubtful]
        reason = self.stopped or (doubts[0] if doubts else pieces[-1].reason if pieces else EMPTY)
        return self.meter.stats(reason, samples, pieces, tuple(self._omitted))

    def pause(self, piece: Piece) -> int:
        """In samples before any change of speed, which a written pause does not follow."""
        if piece.pause_s is not None:
            return int(piece.pause_s * self.speed * self.model.sample_rate)
        usual = int(PAUSES_S[piece.ending] * self.model.sample_rate)
        return self.model.raw_gap if self.request.raw else usual

    def _record_piece(self, attempt: Attempt, fault: str | None, retried: tuple[str, ...]) -> None:
        piece, rate = attempt.piece, self.model.sample_rate
        start_s, end_s = ((self._samples + at / self.speed) / rate for at in attempt.shaper.sound)
        seed, frames = self.meter.seed + attempt.number, attempt.result.frames
        reason, doubtful = fault or attempt.result.reason, fault is not None
        facts = frames, start_s, end_s, attempt.cap, attempt.result.loop_boosts
        self._pieces.append(PieceStats(piece.text, reason, doubtful, retried, seed, *facts))
        self.time_words(attempt, final=True)

    def _warn_of_foreign_scripts(self, text: str) -> None:
        if text.isascii() or not self.model.languages:
            return
        spoken = {*self.model.languages, None}
        if "ja" in spoken:  # Its kanji look Chinese.
            spoken.add("zh")
        found = {guess_language(character) for character in set(text) if character.isalpha()}
        if lacking := sorted(filter(None, found - spoken - self._warned_of)):
            self._warned_of.update(lacking)
            names = " or ".join(map(language_name, lacking))
            _log.warning(
                "%s does not read %s script, and may skip or garble it", self.model.name, names
            )


def seed_of(request: Request) -> int:
    return secrets.randbits(31) if request.seed is None else int(request.seed)


def generation_params(request: Request, model: Model[Any], sampling: Sampling) -> GenerationParams:
    """The request's settings over the defaults in `sampling` and in the model."""
    for field in fields(Sampling):
        if (value := getattr(request, field.name)) is not None:
            if getattr(sampling, field.name) is None:
                raise InputError(f"{model.name} has no {field.name}; leave it out")
            sampling = replace(sampling, **{field.name: value})
    language = known_language(request.language, model, "speak")
    settings = configure(model.settings, request.options) if request.options else model.settings
    return GenerationParams(sampling, settings, language, request.instruction or None, request.raw)


def known_language(language: str | None, model: Model[Any], verb: str) -> str | None:
    if not language or language.lower() == "auto":
        return None
    code = language_code(language)
    if model.languages and code not in model.languages:
        raise InputError(
            f"{model.name} does not {verb} {language_name(code)}; {model.language_advice(code)}"
        )
    return code


def require_finite(result: Finished, model: Model[Any]) -> None:
    if result.reason == NON_FINITE:
        raise GenerationError(
            f"{model.name} produced NaN or infinite values; "
            "try another voice or seed, or a higher precision"
        )
