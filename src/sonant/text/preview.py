"""The words that a text would be spoken as, found with no model."""

import sys
from collections.abc import Iterable, Mapping

from sonant.errors import InputError
from sonant.text.characters import run_together
from sonant.text.languages import language_code
from sonant.text.reader import read_pieces
from sonant.text.records import Piece, Reading


def spoken_text(
    text: str, language: str | None = None, *, pronunciations: Mapping[str, str] | None = None
) -> str:
    """The words that a model would be given for `text`, with a blank line between paragraphs.

    `language` is a name or an ISO code. With none, each sentence's is guessed.
    """
    if not isinstance(text, str):
        raise InputError(f"text must be a str, not {type(text).__name__}")
    return as_paragraphs(read_without_model(text, language, pronunciations))


def read_without_model(
    text: str,
    language: str | None,
    pronunciations: Mapping[str, str] | None,
    normalize: bool = True,
) -> Iterable[Piece]:
    code = language_code(language) if language and language.lower() != "auto" else None
    return read_pieces(text, Reading(code, len, sys.maxsize, normalize, pronunciations or {}))


def as_paragraphs(pieces: Iterable[Piece]) -> str:
    paragraphs: list[list[str]] = [[]]
    for piece in pieces:
        if piece.text:
            paragraphs[-1].append(piece.text)
        if piece.ending == "paragraph":
            paragraphs.append([])
    return "\n\n".join(run_together(texts) for texts in paragraphs if texts)
