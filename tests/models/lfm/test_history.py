"""Editing, saving and streaming into a conversation. Each is held to a fresh one."""

import asyncio
import gc
import json
import threading
from dataclasses import replace

import numpy as np
import pytest

import sonant
from sonant import Message
from sonant.engine.introspection import usage
from sonant.models import registry
from tests.models.lfm.cases import tone
from tests.models.lfm.test_conversation import prefilled, read
from tests.server.servers import wait_until
from tests.support.devices import DEVICES
from tests.support.measures import decibels
from tests.support.scripted import is_idle, scripted_engine

SETTINGS = {"seed": 3, "max_steps": 26}


def assert_same(reply, other):
    read(reply), read(other)
    assert reply.text == other.text
    assert decibels(reply.audio, other.audio) > 80


def assert_fresh(engine, chat, **settings):
    """Its next reply equals that of a new conversation with copies of the same messages."""
    fresh = engine.conversation(history=map(replace, chat.history), **SETTINGS | settings)
    assert_same(read(chat.send("Why?")), fresh.send("Why?"))


def two_turns(engine):
    chat = engine.conversation(**SETTINGS)
    read(chat.send(audio=tone(0.6)))
    read(chat.send("And then?"))
    return chat


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("seconds", "frames"), [(0, 0), (0.96, 12), (0.97, 13)])
def test_truncation_equals_a_reply_that_stopped_there(engines, generation, device, seconds, frames):
    engine = engines(generation, device)
    chat = two_turns(engine)
    whole = chat.history[-1]
    chat.truncate(seconds)
    cut = chat.history[-1]
    assert cut.audio_s == pytest.approx(0.08 * frames)
    assert whole.text.startswith(cut.text)
    assert (cut.text == whole.text) == (frames > 12)
    if frames:
        steps = frames + 6 * -(-frames // 12)
        short = engine.conversation(history=chat.history[:2], **SETTINGS | {"max_steps": steps})
        read(short.send("And then?"))
        assert short.history[-1]._drawn == cut._drawn
    assert_fresh(engine, chat)


@pytest.mark.parametrize("kept", [(0, 1, 2), (0, 2, 3), (2, 3, 0, 1)])
def test_deleting_and_reordering(engine, kept):
    chat = two_turns(engine)
    chat.history = [chat.history[index] for index in kept]
    assert_fresh(engine, chat)


def test_instructions_can_change(engine):
    chat, unchanged = two_turns(engine), two_turns(engine)
    chat.configure(instructions="Be brief.")
    assert_fresh(engine, chat, system="Respond with interleaved text and audio.\nBe brief.")
    assert chat.history[-1].text != read(unchanged.send("Why?")).text


def test_a_truncation_runs_only_that_reply_again(watched):
    engine, backend = watched
    chat = two_turns(engine)
    with chat.listen(16000) as turn:
        turn.write(tone(1.5)[0])
        turn.pause()
        wait_until(lambda: chat._context.length > sum(map(len, chat._rows.values())) - 1)
    chat.truncate(0.1)
    wait_until(lambda: is_idle(engine))
    backend.calls.clear()
    assert read(chat.send("Why?")).prompt_tokens > 150
    assert prefilled(backend) < 70


def test_a_saved_conversation_goes_on_as_it_would_have(engine, tmp_path):
    chat, other = two_turns(engine), engine.conversation(**SETTINGS)
    call = Message("assistant", "One moment.", tool_calls=[sonant.ToolCall("f", {"é": [1]})])
    chat.history += (call, Message("tool", "😀"), Message("system", "Hurry."))
    chat.save(tmp_path / "chat.json")
    other.restore(tmp_path / "chat.json")
    assert other.history[-3].tool_calls == call.tool_calls
    assert_same(chat.send("Why?"), other.send("Why?"))


def test_another_model_gets_a_replys_text(engines):
    history = two_turns(engines(2)).history
    plain = [Message(message.role, message.text, message.audio) for message in history]
    chats = (engines(3).conversation(history=each, **SETTINGS) for each in (history, plain))
    assert_same(*(chat.send("Why?") for chat in chats))


def test_a_damaged_file_is_refused_and_changes_nothing(engines, tmp_path):
    chat, path = two_turns(engines(2)), tmp_path / "chat.json"
    chat.save(path)
    before, saved = chat.history, json.loads(path.read_text())
    for damaged in ["", "[]", path.read_text()[:-9], json.dumps(saved | {"version": 2})]:
        path.write_text(damaged)
        with pytest.raises(sonant.InputError, match="is not a saved conversation"):
            chat.restore(path)
    assert chat.history == before
    saved["messages"][1]["drawn"]["steps"][0][0] = [10**9]
    path.write_text(json.dumps(saved))
    chat.restore(path)
    with pytest.raises(sonant.InputError, match="codes that this model does not have"):
        chat.send("Why?")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("clip", [(0.001,), (1.7, 24000)])
def test_audio_streamed_in_equals_a_recording(engines, generation, device, clip):
    engine, (audio, rate) = engines(generation, device), tone(*clip)
    chat, whole = two_turns(engine), two_turns(engine)
    with chat.listen(rate) as turn:
        for part in np.array_split(audio, 7):
            turn.write(part)
            turn.pause()
            wait_until(turn._worker._inbox.empty)
        assert_same(chat.respond(turn.finish("Well?")), whole.send("Well?", audio=(audio, rate)))


def test_most_of_a_turn_is_run_before_it_ends(watched, generation):
    engine, backend = watched
    chat = engine.conversation(**SETTINGS)
    alone = read(engine.conversation(**SETTINGS).send(audio=tone(4))).prompt_tokens
    # The opening is shared. LFM3 leaves its last two rows and the 15 that frame the reply.
    with chat.listen(16000) as turn:
        turn.write(tone(4)[0])
        turn.pause()
        left = 0 if generation == 2 else 16
        wait_until(lambda: chat._context.length - chat._context.pending >= alone - left)
        backend.calls.clear()
        read(chat.respond(turn.finish()))
    assert prefilled(backend) <= left


def test_small_chunks_are_heard_as_soon_as_they_fill_a_call(engines):
    chat, (audio, rate) = engines(3).conversation(**SETTINGS), tone(1, 24000)
    with chat.listen(rate) as turn:
        for rows, half in zip((6, 12), np.split(audio, 2), strict=True):
            for chunk in np.split(half, 25):
                turn.write(chunk)
            wanted = (
                len(chat._settings[1])
                + len(chat._dialogue.turn(Message("user"), [], closed=False))
                + rows
            )
            wait_until(lambda wanted=wanted: chat._context.length == wanted)


def test_encoding_lets_other_streams_run(watched):
    """No call holds a whole encoder: it is a few rows, or one layer."""
    engine, backend = watched
    read(engine.conversation(max_steps=1).send(audio=tone(3)))
    calls = [(n, sum(b.steps)) for n, b in backend.calls if n not in ("prefill", "text")]
    layers = [name for name, steps in calls if steps > 8]
    assert layers in ([], ["conformer.0", "conformer.1"])
    assert len(calls) > 4


def test_a_dropped_turn_leaves_nothing_behind(engine):
    turn = engine.conversation().listen(16000)
    turn.write(tone(1)[0])
    del turn
    gc.collect()
    wait_until(lambda: all(thread.name != "sonant-listen" for thread in threading.enumerate()))
    assert not usage(engine).requests


def test_a_turn_refuses_what_it_cannot_use(engines):
    turn = engines(2).conversation().listen(8000)
    for wrong, message in [
        (turn.finish, "no audio"),
        (lambda: turn.write(np.full(9, np.nan)), "NaN"),
        (lambda: turn.write(b"bytes"), "a chunk of audio"),
        (lambda: turn.write(np.zeros(331 * 8000, np.int16)), "up to 330 s"),
        (lambda: [turn.close(), turn.write(np.zeros(9))], "is over"),
    ]:
        with pytest.raises(sonant.InputError, match=message):
            wrong()


def test_old_turns_are_forgotten_but_system_messages_stay(folder):
    with scripted_engine(registry.load_model(folder(2), {}), kv_bytes=1 << 17) as engine:
        chat = engine.conversation(history=[note := Message("system", "Hurry.")], **SETTINGS)
        for index in range(12):
            read(chat.send(f"Turn {index}."))
        roles = [message.role for message in chat.history]
        assert chat.history[0] is note
        assert roles[1:] == ["user", "assistant"] * (len(roles) // 2)
        assert len(roles) < 20


def test_only_the_end_of_a_long_history_is_read(engines):
    history = [Message(role, "word " * 100) for _ in range(500) for role in ("user", "assistant")]
    chat = engines(2).conversation(history=history, max_steps=1)
    assert 1000 < read(chat.send("Hi.")).prompt_tokens < 4096
    assert len(chat._rows) < 12
    assert chat.history[:-2] == tuple(history[-len(chat.history) + 2 :])


def test_asyncio(engine):
    async def talk():
        chat = engine.conversation(**SETTINGS)
        async with await chat.asend("Hi.") as reply:
            events = [event async for event in reply]
        assert "".join(e for e in events if isinstance(e, str)) == reply.text
        chat.configure(max_steps=4000)

        async def listen():
            async for _ in await chat.arespond(Message("user", "Go on.")):
                pass

        for turns in (1, 300):  # Cancelled while it starts, and while it is read.
            task = asyncio.create_task(listen())
            for _ in range(turns):
                await asyncio.sleep(0.001 * (turns > 1))
            task.cancel()
            await asyncio.wait([task])
            assert not usage(engine).requests
        return reply

    assert_same(asyncio.run(talk()), engine.conversation(**SETTINGS).send("Hi."))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda chat: Message("robot"), "role must be"),
        (lambda chat: Message("assistant", audio=tone(1)), "only a user's"),
        (lambda chat: chat.respond({"role": "user"}), "list of sonant.Message"),
        (lambda chat: setattr(chat, "history", "Hi."), "list of sonant.Message"),
        (lambda chat: chat.truncate(-1), "from 0 up"),
        (lambda chat: chat.truncate(float("nan")), "from 0 up"),
        (lambda chat: chat.configure(instructions="x" * 5000), "shorten the system prompt"),
        (lambda chat: chat.configure(tools=[{"name": "a b"}]), "a tool's name"),
        (lambda chat: chat.configure(tools=[{"name": "a"}] * 2), "two tools"),
        (lambda chat: chat.configure(tools=[{"name": f"a{i}"} for i in range(65)]), "64 tools"),
        (lambda chat: chat.configure(tools=[{"name": "a"}], tool_choice="b"), "tool_choice"),
        (lambda chat: chat.save("/no/such/folder/chat.json"), "cannot write"),
    ],
)
def test_a_mistake_leaves_the_conversation_as_it_was(engines, wrong, message):
    chat = engines(3).conversation(**SETTINGS)
    read(chat.send("Hi."))
    before = chat.history, chat._settings
    with pytest.raises(sonant.InputError, match=message):
        wrong(chat)
    assert chat.history == before[0]
    assert chat._settings is before[1]
