"""One request on the caller's side: it makes jobs of the text, and accounts for what comes back."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from sonant.arrays import Floats
from sonant.audio.subtitles import TimedWord
from sonant.engine import guards
from sonant.engine.jobs import STAGES, Job, Lane, Part
from sonant.engine.joins import PAUSES_S, RawEdges, SmoothEdges
from sonant.engine.request import Request
from sonant.engine.results import PieceStats, Stats
from sonant.engine.timings import estimate_words
from sonant.engine.voices import VoiceCache
from sonant.errors import GenerationError, InputError
from sonant.models.base import Model, Sampling, Script, Style, Take
from sonant.models.settings import configure
from sonant.text import Piece, Reading, guess_language, language_code, language_name, read_pieces

# What a text with nothing to say becomes.
SHORT_SILENCE = Piece("", (), "paragraph", 0.25)
_log = logging.getLogger("sonant")


class Utterance:
    def __init__(self, request: Request, model: Model[Any], voices: VoiceCache) -> None:
        self._began = time.monotonic()
        self.request, self.model = request, model
        self.speed = float(request.speed or 1)
        self.seed = secrets.randbits(31) if request.seed is None else int(request.seed)
        self._style = _style(request, model)
        self._voice = voices.get(request)
        model.check(self._style, self._voice)

        self.written = request.text  # A live text grows here, if its words are wanted.
        self.words: list[TimedWord] = []
        self.stopped: str | None = None  # why, if it ended before its text did
        self._pieces: list[PieceStats] = []
        self._seconds = [0.0] * len(STAGES)
        self._samples = 0
        self._warned_of: set[str] = set()
        self._first_audio_at: float | None = None

    @property
    def reading(self) -> Reading:
        languages = self.model.languages
        return Reading(
            self._style.language or (languages[0] if len(languages) == 1 else None),
            self.model.length,
            self.model.piece_limit,
            self.request.normalize,
            self.request.pronunciations or {},
            self.model.fallback_language,
        )

    def raw_pieces(self, text: str) -> list[Piece]:
        text = text.encode(errors="replace").decode()  # Tokenizers refuse lone surrogates.
        pieces = self.model.raw_pieces(text, self._style) if text.strip() else ()
        return [Piece(piece, (), "sentence", None) for piece in pieces]

    def parts(self) -> Iterator[Part]:
        text = self.request.text
        pieces = (
            iter(self.raw_pieces(text)) if self.request.raw else read_pieces(text, self.reading)
        )
        piece, index = next(pieces, SHORT_SILENCE), 0
        for following in pieces:
            yield Part(piece, index, last=False)
            piece, index = following, index + 1
        yield Part(piece, index, last=True)

    def lane(self, deliver: Callable[[Floats | Job], None], *, bulk: bool) -> Lane:
        rate, limit = self.model.sample_rate * self.speed, self.request.max_frames
        return Lane(deliver, bulk, rate, None if limit is None else int(limit))

    def job(self, part: Part, lane: Lane) -> Job:
        model, piece, raw = self.model, part.piece, self.request.raw
        pause_s = PAUSES_S[piece.ending] if piece.pause_s is None else piece.pause_s * self.speed
        edges: RawEdges | SmoothEdges = SmoothEdges(model.sample_rate, model.frame_samples, pause_s)
        pause_after = not part.last or piece.pause_s is not None
        if not piece.text:
            return Job(lane, None, edges, part, pause_after)
        self._warn_of_foreign_scripts(piece.text)
        seed = model.piece_seed(self.seed + part.attempt, part.index)
        script = Script(piece.text, self._style, seed, cap=self.request.max_frames)
        if raw:
            edges = RawEdges(model.frame_samples, model.fade_in, model.raw_gap)
        else:
            expected = self._expectation(part)
            cap = min(expected.cap, script.cap or expected.cap)
            script = replace(script, minimum=expected.minimum, cap=cap)
        take = model.take(script, self._voice)
        return Job(lane, take, edges, part, pause_after, not raw and not take.guards_loops)

    def first_take(self) -> Take:
        """For looking at what the model would be given. The text must have something to say."""
        take = self.job(next(self.parts()), self.lane(lambda _: None, bulk=True)).take
        assert take
        return take

    def fault(self, job: Job) -> str | None:
        """Why a take may not match its text."""
        if job.take is None or job.reason == guards.MAX_FRAMES:
            return None
        if job.reason not in self.model.good_endings:
            return job.reason
        short = not self.request.raw and self._expectation(job.part).is_short(job.edges.frames)
        return guards.SHORT if short else None

    def may_retry(self, job: Job) -> bool:
        # A greedy take would come out the same, and max_frames allows no more.
        barred = self.request.raw or self.request.max_frames or not self._style.sampling.temperature
        return not barred and job.part.attempt < guards.RETRIES

    def best(self, takes: Sequence[Job]) -> Job:
        def badness(job: Job) -> tuple[bool, bool, float]:
            usual = self._expectation(job.part).usual
            broken = job.reason == guards.NON_FINITE
            return broken, self.fault(job) is not None, abs(job.edges.frames - usual)

        return min(takes, key=badness) if len(takes) > 1 else takes[0]

    def record(self, job: Job, takes: Sequence[Job] = ()) -> None:
        """Accounts for the next piece, and any other takes of it. Raises if it failed."""
        if job.error:
            raise job.error
        if job.reason == guards.NON_FINITE:
            raise GenerationError(
                f"{self.model.name} produced NaN or infinite values; "
                "try another voice or seed, or a higher precision"
            )
        for take in takes or (job,):
            self._seconds = [a + b for a, b in zip(self._seconds, take.seconds, strict=True)]
        self._first_audio_at = self._first_audio_at or job.first_audio_at
        if job.reason == guards.MAX_FRAMES:
            self.stopped = job.reason
        if job.edges.frames or self.fault(job):
            self._record_piece(job, [self.fault(t) or t.reason for t in takes if t is not job])
        self._samples += job.samples

    def _record_piece(self, job: Job, retried: Sequence[str]) -> None:
        piece, rate, fault = job.part.piece, job.lane.samples_per_s, self.fault(job)
        start_s, end_s = ((self._samples + sample) / rate for sample in job.edges.sound)
        seed, frames = self.seed + job.part.attempt, job.edges.frames
        reason, doubtful = fault or job.reason, fault is not None
        self._pieces.append(
            PieceStats(piece.text, reason, doubtful, tuple(retried), seed, frames, start_s, end_s)
        )
        if self.request.word_timings:
            self.words += estimate_words(piece.words, self.written, start_s, end_s)

    def stats(self, samples: int) -> Stats:
        now, pieces = time.monotonic(), tuple(self._pieces)
        doubts = [] if self.request.raw else [piece.reason for piece in pieces if piece.doubtful]
        reason = self.stopped or (doubts[0] if doubts else pieces[-1].reason if pieces else None)
        audio_s, wall_s = samples / self.model.sample_rate, now - self._began
        return Stats(
            reason or guards.EMPTY,
            sum(piece.frames for piece in pieces),
            audio_s,
            wall_s,
            wall_s / audio_s if audio_s else 0.0,
            (self._first_audio_at or now) - self._began,
            self.seed,
            dict(zip(STAGES, self._seconds, strict=True)),
            pieces,
        )

    def _warn_of_foreign_scripts(self, text: str) -> None:
        spoken = {*self.model.languages, None}
        if text.isascii() or not self.model.languages:
            return
        if "ja" in spoken:  # Its kanji look Chinese.
            spoken.add("zh")
        found = {guess_language(character) for character in set(text) if character.isalpha()}
        if lacking := sorted(filter(None, found - spoken - self._warned_of)):
            self._warned_of.update(lacking)
            names = " or ".join(map(language_name, lacking))
            _log.warning(
                "%s does not read %s script, and may skip or garble it", self.model.name, names
            )

    def _expectation(self, part: Part) -> guards.Expectation:
        frame_s = self.model.frame_samples / self.model.sample_rate
        return guards.Expectation.of(part.piece.text, frame_s)


def _style(request: Request, model: Model[Any]) -> Style:
    changes = {}
    for field in fields(Sampling):
        if (value := getattr(request, field.name)) is None:
            continue
        if getattr(model.sampling, field.name) is None:
            raise InputError(f"{model.name} has no {field.name}; leave it out")
        changes[field.name] = value
    language = None
    if request.language and request.language.lower() != "auto":
        language = language_code(request.language)
        if model.languages and language not in model.languages:
            raise InputError(
                f"{model.name} does not speak {language_name(language)}; "
                f"{model.language_advice(language)}"
            )
    if request.raw and request.word_timings:
        raise InputError("a raw request has no word timings; leave one of the two out")
    settings = configure(model.settings, request.options or {})
    sampling = replace(model.sampling, **changes)
    return Style(sampling, settings, language, request.instruction or None, request.raw)
