"""Text to ids and back. The name of a control token is encoded like any other text."""

import json
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from sonant.errors import ModelError

_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


class Tokenizer(Protocol):
    size: int
    unknown: int | None

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...


class JsonTokenizer:
    """A `tokenizer.json`, under `tokenizers` 0.2x or 1.x."""

    def __init__(self, description: str, source: Path) -> None:
        import tokenizers

        self._options: dict[str, bool] = {"add_special_tokens": False}
        try:
            self._tokenizer: Any = tokenizers.Tokenizer.from_str(description)
            if hasattr(self._tokenizer, "compile"):
                self._tokenizer = self._tokenizer.compile()
                self._options["encode_special_tokens"] = True
            else:
                self._tokenizer.encode_special_tokens = True
        except Exception as error:  # The library raises nothing narrower.
            raise _unreadable(source, error) from error
        self.size: int = self._tokenizer.get_vocab_size()
        self.unknown = self.token_id("<unk>")
        self._source, self._rows = source, sys.maxsize

    @classmethod
    def read(cls, path: Path) -> "JsonTokenizer":
        try:
            return cls(path.read_text(encoding="utf-8-sig"), path)
        except (OSError, UnicodeError) as error:
            raise _unreadable(path, error) from error

    @classmethod
    def byte_level(
        cls,
        ids: Mapping[str, int],
        merges: Sequence[str],
        words: str,
        source: Path,
        *,
        nfc: bool = False,
        whole_words: bool = False,
        added: Mapping[str, bool] | None = None,
        word_end: str | None = None,
    ) -> "JsonTokenizer":
        """Byte-level BPE, within the matches of the pattern `words`. With `whole_words`, one that
        is a token needs no merges. `added` says of each added token whether it is special, and
        `word_end` is a suffix that marks each word's last token."""
        split = {
            "type": "Split",
            "pattern": {"Regex": words},
            "behavior": "Isolated",
            "invert": False,
        }
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        description = {
            "version": "1.0",
            "added_tokens": [
                {"id": ids[token], "content": token, "special": special, **flags}
                for token, special in (added or {}).items()
            ],
            "normalizer": {"type": "NFC"} if nfc else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, _BYTES]},
            "decoder": _BYTES,
            "model": {
                "type": "BPE",
                "vocab": ids,
                "merges": merges,
                "ignore_merges": whole_words,
                "end_of_word_suffix": word_end,
            },
        }
        return cls(json.dumps(description), source)

    def require_rows(self, rows: int) -> None:
        """Listing every id would slow each load, so `encode` refuses a stray one when it comes."""
        if self.size > rows:
            raise _too_large(self._source, f"has {self.size} tokens", rows)
        self._rows = rows

    def token_id(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def encode(self, text: str) -> list[int]:
        ids = list(self._tokenizer.encode(_encodable(text), **self._options).ids)
        if (largest := max(ids, default=0)) >= self._rows:
            raise _too_large(self._source, f"has the id {largest}", self._rows)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids)))


class SentencePieceTokenizer:
    def __init__(self, path: Path) -> None:
        import sentencepiece

        try:
            self._processor = sentencepiece.SentencePieceProcessor()
            self._processor.LoadFromSerializedProto(path.read_bytes())
        except (OSError, RuntimeError) as error:
            raise _unreadable(path, error) from error
        self.size: int = self._processor.vocab_size()
        self.unknown: int | None = self._processor.unk_id()
        self._source = path

    def require_rows(self, rows: int) -> None:
        if self.size > rows:
            raise _too_large(self._source, f"has {self.size} tokens", rows)

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(_encodable(text)))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode(list(ids)))


class StandInTokenizer:
    """For random weights: about as many tokens as a real vocabulary gives English."""

    unknown: int | None = None

    def __init__(self, size: int) -> None:
        self.size = size
        self._seen: dict[int, str] = {}

    def token_id(self, token: str) -> None:
        return None

    def encode(self, text: str) -> list[int]:
        tokens = re.findall(r" ?\w{1,4}|.", _encodable(text))
        ids = [zlib.crc32(token.encode()) % self.size for token in tokens]
        self._seen.update(zip(ids, tokens, strict=True))
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self._seen.get(id, f" {id}") for id in ids)


def encode_typed(tokenizer: Tokenizer, text: str, markers: str = r"\|") -> list[int]:
    """A tokenizer matches an added token even in plain text, unless the token is marked special.
    So the text is cut after each "<" that the pattern `markers` follows."""
    return [id for part in re.split(f"(?<=<)(?={markers})", text) for id in tokenizer.encode(part)]


def _too_large(source: Path, problem: str, rows: int) -> ModelError:
    return ModelError(
        f"{source} {problem}, but the model has {rows}; "
        "use the tokenizer that belongs with these weights"
    )


def _encodable(text: str) -> str:
    """Tokenizers refuse lone surrogates."""
    return text.encode(errors="replace").decode()


def _unreadable(path: Path, error: Exception) -> ModelError:
    cause = error.strerror if isinstance(error, OSError) else f"{error!s:.80}"
    return ModelError(f"cannot read the tokenizer {path} ({cause}); download it again")
