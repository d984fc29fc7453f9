"""Joins the stages: lines, markup, sentences, spoken form, pieces.

Every stage takes its input in fragments, so a book and a live stream follow the same path.
"""

from collections.abc import Iterable, Iterator

from sonant.errors import InputError
from sonant.text.layout import Layout
from sonant.text.markup import Markup
from sonant.text.packing import Packer
from sonant.text.records import Break, Piece, Reading
from sonant.text.sentences import Sentence, Splitter, looks_finished
from sonant.text.spoken import Normalizer
from sonant.text.traced import Traced

_SLICE = 2048
# An endless sentence is cut after this many characters, before the model's limit is applied.
_LONGEST, _LONGEST_LIVE = 1000, 300


def read_pieces(text: str, reading: Reading) -> Iterator[Piece]:
    """The pieces of a whole text, made as they are asked for."""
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
        if reading.limit < 1:
            raise InputError(f"the limit of a piece must be at least 1, not {reading.limit}")
        self._live = live
        self._layout = Layout(reading.normalize, reading.language)
        self._markup = Markup(reading.normalize)
        self._normalizer = Normalizer(reading, sample)
        self._splitter = Splitter(reading.language, _LONGEST_LIVE if live else _LONGEST, live)
        self._packer = Packer(reading, merge=not live)

    def push(self, text: str) -> Iterator[Piece]:
        for start in range(0, len(text), _SLICE):
            yield from self._from_layout(self._layout.push(text[start : start + _SLICE]))

    def idle(self, long: bool) -> Iterator[Piece]:
        yield from self._from_layout(self._layout.idle())
        held = self._splitter.held + self._markup.held
        if looks_finished(held, long) and not self._markup.is_inside_construct():
            yield from self._from_markup(self._markup.finish())
            yield from self._from_splitter(self._splitter.finish("sentence"))

    def finish(self) -> Iterator[Piece]:
        yield from self._from_layout(self._layout.finish())
        yield from self.drain()
        self._splitter.eager = self._live

    def drain(self) -> Iterator[Piece]:
        return self._packer.drain()

    def _from_layout(self, items: Iterable[Traced | Break]) -> Iterator[Piece]:
        for item in items:
            if isinstance(item, Break):
                yield from self._from_markup([*self._markup.finish(), item])
            else:
                yield from self._from_markup(self._markup.push(item))

    def _from_markup(self, items: Iterable[Traced | Break]) -> Iterator[Piece]:
        for item in items:
            if isinstance(item, Break):
                yield from self._from_splitter(self._splitter.finish(item.ending))
                yield from self._packer.end(item)
            else:
                yield from self._from_splitter(self._splitter.push(item))

    def _from_splitter(self, sentences: Iterable[Sentence]) -> Iterator[Piece]:
        for sentence, ending in sentences:
            if spoken := self._normalizer.say(sentence, ending):
                yield from self._packer.add(spoken, ending)
