"""Qwen's byte-level BPE, as upstream's package sets it up.

It holds no control tokens, so the name of one in a user's text is only text.
"""

import json
from pathlib import Path

from sonant.errors import ModelError
from sonant.models.tokenizing import JsonTokenizer

_SIGN = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# Unlike plain Qwen's pattern, this one also splits where the case changes, as in "iPhone".
_WORDS = (
    rf"{_SIGN}{_UPPER}*{_LOWER}+|{_SIGN}{_UPPER}+{_LOWER}*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPLIT = {"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated", "invert": False}
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def read_tokenizer(vocabulary: Path, merges: Path, most_tokens: int) -> JsonTokenizer:
    try:
        ids = json.loads((path := vocabulary).read_bytes())
        lines = (path := merges).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise ModelError(f"cannot read {path}: {cause}; download it again") from error
    pairs = [line.strip() for line in lines if line.strip() and not line.startswith("#version")]
    # Every token but the single bytes comes from a merge.
    if not isinstance(ids, dict) or len(ids) > min(most_tokens, len(pairs) + 256):
        raise ModelError(
            f"{vocabulary} and {merges.name} do not fit each other or the model; download both"
        )
    description = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [_SPLIT, _BYTES]},
        "decoder": _BYTES,
        "model": {"type": "BPE", "vocab": ids, "merges": pairs},
    }
    return JsonTokenizer(json.dumps(description), vocabulary.parent)
