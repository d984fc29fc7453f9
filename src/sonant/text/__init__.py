"""Turns what people write into pieces that a speech model can say. Knows no model."""

from sonant.text.duration import speaking_seconds
from sonant.text.files import MAX_TEXT_BYTES, decode_text, read_text_file
from sonant.text.languages import guess_language, language_code, language_name
from sonant.text.packing import last_word
from sonant.text.pronunciations import read_pronunciations
from sonant.text.reader import LiveReader, read_pieces
from sonant.text.records import PAUSES_S, SHORT_SILENCE, Ending, Omission, Piece, Reading, Word
from sonant.text.spoken.guessing import identify_language
from sonant.text.ssml import MAX_PAUSE_S

__all__ = [
    "MAX_PAUSE_S",
    "MAX_TEXT_BYTES",
    "PAUSES_S",
    "SHORT_SILENCE",
    "Ending",
    "LiveReader",
    "Omission",
    "Piece",
    "Reading",
    "Word",
    "decode_text",
    "guess_language",
    "identify_language",
    "language_code",
    "language_name",
    "last_word",
    "read_pieces",
    "read_pronunciations",
    "read_text_file",
    "speaking_seconds",
]
