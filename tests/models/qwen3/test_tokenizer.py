"""Our merging of bytes, held to the `tokenizers` package's."""

from itertools import count
from pathlib import Path
from random import Random

import pytest

from sonant.errors import ModelError
from sonant.models.qwen3.tokenizer import WORDS, BpeTokenizer
from sonant.models.tokenizing import JsonTokenizer
from tests.models.qwen3.checkpoints import _vocabulary

BYTES = _vocabulary()[0][:256]
CHARACTERS = "aaabbB  \n\t-=1e\u0301é你\ud800\0\xad"


def random_vocabulary(chance):
    """Its merges overlap, and several can make the same token."""
    tokens, merges = ["a", "b", "Ġ", "-", "Ċ", "Ã", "©", "ä", "½", "ł"], {}
    while len(merges) < 150:
        left, right = (chance.choice(tokens[: chance.randint(3, 60)]) for _ in range(2))
        merges[f"{left} {right}"] = None
        tokens.append(left + right)
    return dict(zip(dict.fromkeys([*BYTES, *tokens]), count())), list(merges)


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_the_library(seed):
    ids, merges = random_vocabulary(chance := Random(seed))
    ours = BpeTokenizer(ids, merges, Path())
    library = JsonTokenizer.byte_level(ids, merges, WORDS, Path(), nfc=True)
    texts = ["".join(chance.choices(CHARACTERS, k=length)) for length in range(120)]
    texts += ["".join(chance.choices("ab", k=3000)), "".join(map(chr, range(0x900)))]
    for text in texts:
        assert (encoded := ours.encode(text)) == library.encode(text)
        assert ours.decode(encoded[1:-1]) == library.decode(encoded[1:-1])
    assert len(ours.encode(texts[-2])) < 0.8 * len(texts[-2])


def test_a_merge_that_makes_no_token_names_the_vocabulary():
    tokenizer = BpeTokenizer(dict(zip(BYTES, count())), ["a b"], Path("my-model"))
    with pytest.raises(ModelError, match="my-model lacks a token"):
        tokenizer.encode("ab")
