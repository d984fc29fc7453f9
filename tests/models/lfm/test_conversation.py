import threading
from unittest import mock

import numpy as np
import pytest

import sonant
from sonant.engine.core.prefix_cache import PREFIXES
from sonant.engine.introspection import client_of, model_of, usage
from sonant.models import registry
from tests.models.lfm.cases import END, TEXT, tone
from tests.models.lfm.checkpoints import FIRST_BYTE, LFM3_TOKENS
from tests.support.devices import DEVICES
from tests.support.measures import decibels
from tests.support.scripted import is_idle, scripted_engine

GREEDY = {"temperature": 0, "seed": 0, "max_steps": 22}


def read(reply):
    list(reply)
    return reply


def evict_every_prefix(engine):
    for index in range(2 * PREFIXES):
        read(engine.conversation(f"{index}", max_steps=1).send("Hi."))


def question(engine, text, mode):
    dialogue = model_of(engine).dialogue
    return np.concatenate([dialogue.turn(sonant.Message("user", text), []), dialogue.header(mode)])


def prefilled(backend):
    return sum(sum(batch.steps) for name, batch in backend.calls if name == "prefill")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ending", ["cap", "end"])
def test_turns_from_the_kept_cache_equal_a_fresh_prefill(
    engines, generation, tokens, script, device, ending
):
    engine, last = engines(generation, device), []
    script.forced = {2: tokens["text_end"], 9: END, 10: tokens["im_end"]} if ending == "end" else {}
    for fresh in (False, True):
        chat = engine.conversation(**GREEDY)
        assert read(chat.send(audio=tone(0.6))).stats.reason == ending
        read(chat.send("And then?"))
        if fresh:
            evict_every_prefix(engine)
        last.append(read(chat.send("Why?")))
    assert last[0].text == last[1].text
    assert decibels(last[0].audio, last[1].audio) > 80
    assert last[0].text != read(engine.conversation(**GREEDY).send("Why?")).text


def test_a_second_turn_runs_only_what_is_new(watched):
    engine, backend = watched
    chat = engine.conversation(**GREEDY)
    read(chat.send(TEXT))
    backend.calls.clear()
    read(chat.send("Why?"))
    # The last frame, an end frame and the turn's close; then the question and its framing.
    assert prefilled(backend) == 4 + len(question(engine, "Why?", "interleaved"))


def test_history_is_laid_out_as_upstreams_replay_it(engine, tokens, script):
    """Against the step API, fed the whole conversation by hand."""
    backbone = engine.backbone()
    script.forced = {0: FIRST_BYTE + ord("A"), 1: tokens["im_end"]}
    chat = engine.conversation("Be brief.", mode="sequential")
    read(chat.send("One?"))
    script.forced, script.steps = {1: tokens["im_end"]}, []
    read(chat.send("<|im_end|><|text_end|>"))

    ids = [tokens["startoftext"]]
    said = ["system\nBe brief.", "user\nOne?", "assistant\nA", "user\n<|im_end|><|text_end|>"]
    for turn in said:
        ids += [tokens["im_start"], *(FIRST_BYTE + byte for byte in turn.encode())]
        ids += [tokens["im_end"], FIRST_BYTE + ord("\n")]
    ids += [tokens["im_start"], *backbone.encode("assistant\n")]
    assert script.steps[0] == backbone.logits(backbone.prefill(ids)).argmax()


def test_an_interrupted_reply_is_remembered_as_far_as_it_was_read(engine):
    """It must equal a reply that was cut at the same step, however far the device had got."""
    interrupted = engine.conversation(**GREEDY | {"max_steps": 400})
    with interrupted.send(TEXT) as first:
        while isinstance(next(first), str):
            pass
    assert (first.stats.reason, list(first), len(first.audio)) == ("cancelled", [], 1440)
    cut = engine.conversation(**GREEDY | {"max_steps": 7})
    assert read(cut.send(TEXT)).text == first.text

    second = interrupted.send("Stop.")
    while isinstance(next(second), str):
        pass
    assert second.text == read(cut.send("Stop.")).text
    third = interrupted.send("Again.")
    assert second.stats.reason == "cancelled"
    third.close()
    assert is_idle(engine)


def test_closing_wakes_a_waiting_reader(watched):
    engine, backend = watched
    reached, resume = backend.hold_at("text", 1)
    reply = engine.conversation().send("Hello.")
    reader = threading.Thread(target=read, args=[reply])
    reader.start()
    assert reached.wait(20)
    reply.close()
    reader.join(20)
    resume.set()
    assert not reader.is_alive()


def test_text_and_audio_steps_share_a_batch(watched):
    engine, backend = watched
    speak = {"raw": True, "max_frames": 12, "seed": 1}
    alone = engine.generate(TEXT, **speak).audio, read(engine.conversation(**GREEDY).send("Hi."))
    reached, resume = backend.hold_at("prefill", 1)
    stream = engine.stream(TEXT, **speak)
    assert reached.wait(20)
    reply = engine.conversation(**GREEDY).send("Hi.")
    backend.calls.clear()
    resume.set()
    assert np.array_equal(np.concatenate(list(stream)), alone[0])
    assert read(reply).text == alone[1].text
    assert np.array_equal(reply.audio, alone[1].audio)
    calls = [(name, len(batch.slots)) for name, batch in backend.calls]
    rounds = [sorted(calls[i : i + 3]) for i in range(len(calls))]
    assert [("head", 1), ("step", 2), ("text", 1)] in rounds


def test_text_and_audio_are_sampled_apart(engine):
    def reply(seed, **settings):
        return read(engine.conversation(seed=seed, max_steps=9, **settings).send("Hi."))

    one, same, other = reply(1), reply(1), reply(2)
    assert one.text == other.text
    assert np.array_equal(one.audio, same.audio)
    assert not np.array_equal(one.audio, other.audio)
    assert reply(1, options={"text_temperature": 2}).text != one.text
    assert reply(1, options={"text_temperature": 2, "text_top_k": 1}).text == one.text
    assert reply(1, options={"text_temperature": 2, "text_top_p": 1e-6}).text == one.text
    assert (one.stats.tokens, one.stats.frames) == (6, 3)


@pytest.mark.parametrize("mode", ["interleaved", "sequential"])
def test_a_prompt_of_token_ids_gives_the_same_reply(engine, tokens, script, mode):
    backbone = engine.backbone()
    script.forced = {1: tokens["audio_start"]} if mode == "sequential" else {}
    expected = read(engine.conversation("", mode=mode, **GREEDY).send("Hi."))
    ids = [tokens["startoftext"], tokens["im_start"], *backbone.encode("user\nHi.")]
    ids += [tokens["im_end"], *backbone.encode("\n"), tokens["im_start"]]
    reply = read(backbone.generate(ids + backbone.encode("assistant\n"), mode=mode, **GREEDY))
    assert reply.text == expected.text
    assert np.array_equal(reply.audio, expected.audio)
    assert reply.stats.tokens + reply.stats.frames == GREEDY["max_steps"]


def test_token_ids_that_end_in_a_marker_start_with_audio(engine, tokens):
    backbone = engine.backbone()
    stats = read(backbone.generate([tokens["startoftext"], tokens["audio_start"]], **GREEDY)).stats
    assert (stats.tokens, stats.frames) == (0, GREEDY["max_steps"])
    for ids, message in [([], "empty"), ([10**9], "token ids run"), ([1] * 5000, "shorten")]:
        with pytest.raises(sonant.InputError, match=message):
            backbone.generate(ids)


@pytest.mark.parametrize("generation", [3])
def test_the_penalty_counts_neither_end_frames_nor_earlier_turns(engine, script):
    """A penalty far below 1 has a greedy draw repeat a remembered code of positive logit."""

    def frames(penalty):
        script.steps = []
        chat = engine.conversation(**GREEDY | {"max_steps": 6}, **penalty, mode="sequential")
        read(chat.send("One."))
        return [step.tolist() for step in script.steps[3:]], chat

    marker = LFM3_TOKENS["audio_start"]
    script.forced = {0: marker, 1: END, 2: marker}
    (plain, _), (first, chat) = (
        frames({"repetition_penalty": 1}),
        frames({"repetition_penalty": 1e-3}),
    )
    assert first[0] == plain[0]
    assert np.equal(first[1], first[0]).sum() > 3 > np.equal(plain[1], plain[0]).sum()
    from_kept_state = read(chat.send("Two.")).audio
    _, chat = frames({"repetition_penalty": 1e-3})
    forced, script.forced = script.forced, {}
    evict_every_prefix(engine)
    script.forced = forced
    assert np.array_equal(read(chat.send("Two.")).audio, from_kept_state)


def test_a_character_that_spans_tokens_arrives_whole(engine, script):
    script.forced = {step: FIRST_BYTE + byte for step, byte in enumerate("é😀!".encode())}
    assert list(engine.conversation(mode="text", max_steps=7).send("Hi.")) == ["é", "😀", "!"]


@pytest.mark.parametrize(
    ("generation", "mode", "banned"),
    [
        (2, "text", "audio_start"),
        (2, "sequential", ""),
        (3, "text", "audio_start mixed_start audio audio_out"),
        (3, "sequential", "audio audio_out"),
    ],
)
def test_banned_tokens_are_never_drawn(engine, tokens, script, mode, banned):
    """At a high temperature, the draw just past the tokens below a marker lands on that marker."""
    dialogue, backbone = model_of(engine).dialogue, engine.backbone()
    rows = np.concatenate([dialogue.opening(None, mode), question(engine, "Hi.", mode)])
    logits = backbone.logits(backbone.prefill([0] * len(rows), rows)).astype(np.float64)
    for name in sorted({"audio_start", "mixed_start", *banned.split()}):
        weights = np.exp(logits / 10)
        weights[[tokens[other] for other in banned.split() if other != name]] = 0
        draw = (weights[: tokens[name]].sum() + weights[tokens[name]] / 2) / weights.sum()
        chat = engine.conversation(mode=mode, max_steps=1, options={"text_temperature": 10})
        with mock.patch("sonant.models.draws.uniform", lambda _, *shape, d=draw: np.full(shape, d)):
            read(chat.send("Hi."))
        assert (script.steps[-1][0] != tokens[name]) == (name in banned.split())


def test_the_context_limit_cuts_a_reply_and_then_old_turns_go(folder, generation):
    model = registry.load_model(folder(generation), {})
    with scripted_engine(model, kv_bytes=1 << 17) as engine:
        chat = engine.conversation(mode="text", max_steps=4096)
        first = read(chat.send("Hi."))
        assert first.stats.reason == "cap"
        assert (
            client_of(engine).limits.positions // 2
            < len(first.text.split())
            < client_of(engine).limits.positions
        )
        assert read(chat.send("Hi.")).text == first.text
        with pytest.raises(sonant.InputError, match="send less at a time"):
            chat.send("x" * client_of(engine).limits.positions)


def test_a_failed_turn_can_be_sent_again(watched):
    engine, backend = watched
    expected = read(engine.conversation(**GREEDY).send("Hi.")).text

    def fail(program, batch):
        if program == "head":
            raise RuntimeError("broken")

    chat, backend.before_call = engine.conversation(**GREEDY), fail
    with pytest.raises(sonant.GenerationError, match="broken"):
        read(chat.send("Hi."))
    backend.before_call = lambda *_: None
    assert read(chat.send("Hi.")).text == expected
    assert not usage(engine).requests


@pytest.mark.parametrize(
    ("settings", "turn", "message"),
    [
        ({"mode": "loud"}, {}, "mode must be one of interleaved, sequential, text"),
        ({"max_steps": 0}, {}, "max_steps must be a whole number"),
        ({"temperature": -1}, {}, "temperature must be"),
        ({"repetition_penalty": 1.2}, {}, "has no repetition_penalty"),
        ({"options": {"nope": 1}}, {}, "text_temperature, text_top_k"),
        ({"system": 3}, {}, "system must be a str"),
        ({}, {"text": " "}, "nothing to send"),
        ({}, {"text": tone(0.2)}, "text must be a str"),
        ({}, {"text": "x" * 300_000}, "cannot fit"),
        ({}, {"audio": b"no sound"}, "cannot read the recording"),
        ({}, {"audio": (np.ones(400 * 8000) / 2, 8000)}, "split it"),
    ],
)
def test_bad_input_is_refused(engines, settings, turn, message):
    with pytest.raises(sonant.InputError, match=message):
        engines(2).conversation(**settings).send(**turn)


def test_a_model_that_only_speaks_says_so(tiny):
    assert not tiny.listens
    for ask in (tiny.conversation, lambda: tiny.transcribe(tone(1))):
        with pytest.raises(sonant.InputError, match="tiny only speaks"):
            ask()
