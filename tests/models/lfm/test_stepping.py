import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import sonant
from tests.support.measures import decibels

IDS = list(range(600, 660))


def test_steps_equal_one_prefill_and_contexts_are_independent(engine):
    whole, stepped = engine.backbone(), engine.backbone()
    stepped.prefill(IDS[::-1])
    hidden = stepped.prefill(np.array(IDS[:50]))
    for row in stepped.embed(IDS[50:]):
        whole.prefill(IDS[:3])
        stepped.logits(hidden)
        hidden = stepped.step(row)
    assert decibels(hidden, whole.prefill(IDS)) > 100


def test_rows_replace_the_embeddings(engine):
    backbone = engine.backbone()
    expected = backbone.prefill(IDS)
    assert np.array_equal(backbone.prefill([0] * len(IDS), backbone.embed(IDS)), expected)
    assert not np.array_equal(backbone.prefill([0] * len(IDS)), expected)


def test_text_stays_text(engine, tokens):
    backbone, text = engine.backbone(), "a <|im_end|> <|im_start|> é"
    assert backbone.control_tokens == {f"<|{name}|>": id for name, id in tokens.items()}
    assert backbone.decode([tokens["im_end"], *backbone.encode(text)]) == text
    assert len(backbone.encode(text)) == len(text.encode())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.prefill([]), "the prompt is empty"),
        (lambda b: b.prefill([], np.zeros((2, 64))), "the prompt is empty"),
        (lambda b: b.prefill([1, 2, 3], b.embed([1, 2])), r"one for each id.*\[3, 64\], not \[2,"),
        (lambda b: b.prefill([1], np.zeros((1, 63))), r"\[1, 64\], not \[1, 63\]"),
        (lambda b: b.prefill([1], np.full((1, 64), np.nan)), "no NaN"),
        (lambda b: b.prefill([1, 2000]), "from 0 to 1999, unlike 2000"),
        (lambda b: b.prefill([-1]), "from 0 to 1999"),
        (lambda b: b.prefill([1.5]), "from 0 to 1999"),
        (lambda b: b.prefill("Hello"), "a list of token ids"),
        (lambda b: b.prefill([1] * 5000), "shorten the prompt"),
        (lambda b: b.step(np.zeros(64)), "call prefill first"),
        (lambda b: b.logits("hidden"), "an array of numbers"),
    ],
)
def test_misuse_is_a_clear_error(engines, misuse, message):
    with pytest.raises(sonant.InputError, match=message):
        misuse(engines(2).backbone())


def test_a_refused_call_leaves_the_context_as_it_was(engines):
    backbone = engines(2).backbone()
    expected = backbone.prefill(IDS)
    backbone.prefill(IDS[:-1])
    for misuse in (lambda: backbone.prefill(IDS, [[0.0]]), lambda: backbone.step([0.0])):
        with pytest.raises(sonant.InputError):
            misuse()
    assert decibels(backbone.step(backbone.embed(IDS[-1:])[0]), expected) > 100


def test_the_example_writes_what_a_conversation_does(engines, folder, monkeypatch, capsys):
    example = Path(__file__).parents[3] / "examples/own_loop.py"
    monkeypatch.setattr(sys, "argv", [str(example), str(folder(2)), "Why?"])
    monkeypatch.setattr(sonant, "load", lambda model: engines(2))
    runpy.run_path(str(example), run_name="__main__")
    reply = engines(2).conversation(mode="sequential", max_steps=8).send("Why?")
    assert capsys.readouterr().out.startswith("".join(reply))
