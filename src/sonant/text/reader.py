"""Joins the stages: blocks, lines, markup, marks, sentences, spoken form, pieces.

Every stage takes its input in fragments, so a book and a live stream follow the same path.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from sonant.text.blocks import Blocks
from sonant.text.cleaning import Cleaner
from sonant.text.coverage import Coverage
from sonant.text.layout import Layout
from sonant.text.markup import Item, Markup
from sonant.text.packing import Packer
from sonant.text.plain import plain_sentences
from sonant.text.records import Break, Ending, Piece, Reading, Sentence, VoiceChange
from sonant.text.sentences import Splitter, looks_finished
from sonant.text.spoken import Normalizer
from sonant.text.traced import NOTHING, Traced

_SLICE = 2048
# An endless sentence is cut after this many characters, before the model's limit is applied.
_LONGEST, _LONGEST_LIVE = 1000, 300


def read_pieces(text: str, reading: Reading, *, words: bool = True) -> Iterator[Piece]:
    """The pieces of a whole text, made as they are asked for. Finding their `words` is half the
    work for plain prose, so they may lack those if they are not wanted."""
    if sentences := plain_sentences(text, reading):
        packer = Packer(reading, merge=True, words=words)
        for sentence in sentences:
            yield from packer.add(
                sentence, "paragraph" if sentence is sentences[-1] else "sentence"
            )
        yield from packer.drain()
        return
    stages = _Stages(reading, live=False, sample=text[:_SLICE])
    yield from stages.push(text)
    yield from stages.finish()


class LiveReader:
    """Reads text that arrives in fragments. Spans count through all fragments joined."""

    def __init__(self, reading: Reading) -> None:
        self._stages = _Stages(reading, live=True)

    def feed(self, fragment: str) -> list[Piece]:
        """The first clause, and after it each sentence that is certainly finished."""
        return [*self._stages.push(fragment), *self._stages.drain()]

    def idle(self, long: bool = False) -> list[Piece]:
        """A sentence that is probably finished. Call this when fragments have stopped coming.

        After a `long` wait, "It is 42." is no longer taken for half a decimal.
        """
        return [*self._stages.idle(long), *self._stages.drain()]

    def flush(self) -> list[Piece]:
        """Everything that is held. The next fragment starts a new text."""
        return list(self._stages.finish())


class _Stages:
    def __init__(self, reading: Reading, live: bool, sample: str = "") -> None:
        self._live = live
        self._has_markup = reading.normalize
        self._coverage = Coverage()
        omit = self._coverage.omit
        self._blocks = Blocks()
        self._layout = Layout(reading.normalize, reading.language, omit)
        self._markup = Markup(omit)
        self._cleaner = Cleaner(reading.normalize, omit)
        self._splitter = Splitter(reading.language, _LONGEST_LIVE if live else _LONGEST, live)
        self._normalizer = Normalizer(reading, sample)
        self._packer = Packer(reading, merge=not live)

    def push(self, text: str) -> Iterator[Piece]:
        self._coverage.extend(text)
        for start in range(0, len(text), _SLICE):
            yield from map(self._coverage.complete, self._from_source(text[start : start + _SLICE]))

    def idle(self, long: bool) -> Iterator[Piece]:
        pieces = list(self._from_layout(self._layout.idle()))
        held = self._splitter.held + self._cleaner.held + self._markup.held
        if looks_finished(held, long) and not self._markup.is_inside_markup():
            pieces += self._from_markup(self._markup.push(NOTHING, final=True))
            pieces += self._end_sentence("sentence")
        return map(self._coverage.complete, pieces)

    def finish(self) -> Iterator[Piece]:
        last = None
        for piece in chain(
            self._from_source("", final=True),
            self._from_layout(self._layout.finish()),
            self._packer.drain(),
        ):
            if last:
                yield self._coverage.complete(last)
            last = piece
        carrier = Piece("", (), "word", 0.0, voice=self._packer.voice)
        piece = self._coverage.complete(last or carrier, is_last=True)
        if last or piece.omitted:
            yield piece
        self._splitter.eager = self._live

    def drain(self) -> Iterator[Piece]:
        return map(self._coverage.complete, self._packer.drain())

    def _from_source(self, text: str, final: bool = False) -> Iterator[Piece]:
        for item in self._blocks.push(text, final) if self._has_markup else [text]:
            lines = self._layout.push(item) if isinstance(item, str) else self._layout.skip(item)
            yield from self._from_layout(lines)

    def _from_layout(self, items: Iterable[Traced | Break]) -> Iterator[Piece]:
        for item in items:
            if isinstance(item, Break):
                yield from self._from_markup([*self._markup.push(NOTHING, final=True), item])
            else:
                yield from self._from_markup(
                    self._markup.push(item) if self._has_markup else [item]
                )

    def _from_markup(self, items: Iterable[Item]) -> Iterator[Piece]:
        for item in items:
            if isinstance(item, Traced):
                if item.text and (clean := self._cleaner.push(item)).text:
                    yield from self._from_splitter(self._splitter.push(clean))
                continue
            at = item if isinstance(item, Break) else Break(None)
            yield from self._end_sentence(at.ending)
            yield from self._packer.end(at)
            if isinstance(item, VoiceChange):
                self._packer.voice = item.voice

    def _end_sentence(self, ending: Ending | None) -> Iterator[Piece]:
        if (rest := self._cleaner.push(NOTHING, final=True)).text:
            yield from self._from_splitter(self._splitter.push(rest))
        yield from self._from_splitter(self._splitter.finish(ending))
        self._normalizer.end_sentence()

    def _from_splitter(self, sentences: Iterable[Sentence]) -> Iterator[Piece]:
        for sentence in sentences:
            if spoken := self._normalizer.say(sentence):
                yield from self._packer.add(spoken, sentence.ending)
