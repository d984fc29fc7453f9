import json
import random
import time
from itertools import groupby

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

import sonant
from sonant.audio.resample import resample
from sonant.audio.samples import compress, to_int16
from sonant.server import client_secrets
from tests.models.lfm.checkpoints import write_lfm2
from tests.server.servers import SHORT, command, floats, wait_until
from tests.server.talking import RATE, as_base64, calling, heard, of, pcm, serving_lfm
from tests.support.actor import CALL, TRANSCRIPT, WEATHER
from tests.support.measures import decibels
from tests.support.noises import noise

TRANSCRIBED = "conversation.item.input_audio_transcription.completed"
TOOLS = [{"type": "function", **WEATHER}]


@pytest.fixture
def caller(listener):
    with calling(listener) as caller:
        yield caller


def until_all(caller, *kinds):
    events = []
    while not {event["type"] for event in events} >= set(kinds):
        events += caller.until(*kinds, "error")
        assert not of(events, "error")
    return events


def test_a_spoken_turn_event_by_event(caller, actor, question):
    actor.lines.append("It left at nine.")
    caller.speak(pcm(question))
    events = until_all(caller, "response.done", TRANSCRIBED)
    kinds = [e["type"] for e in events if e["type"] != TRANSCRIBED and "delta" not in e]
    assert [kind.partition(".")[2] for kind in kinds] == [
        *("speech_started", "speech_stopped", "committed", "item.added", "item.done", "created"),
        *("output_item.added", "item.added", "content_part.added", "output_audio.done"),
        *("output_audio_transcript.done", "content_part.done", "output_item.done", "item.done"),
        "done",
    ]
    assert len({event["event_id"] for event in events}) == len(events)
    started, stopped, committed = events[:3]
    assert started["item_id"] == committed["item_id"] == of(events, TRANSCRIBED)[0]["item_id"]
    assert started["audio_start_ms"] == pytest.approx(500 - 300, abs=150)
    assert 1000 < stopped["audio_end_ms"] - 500 < 500 + 1000 * len(question) / RATE + 150
    assert of(events, TRANSCRIBED)[0]["transcript"] == TRANSCRIPT
    deltas = [event["type"] for event in events if "delta" in event]
    assert len(list(groupby(deltas))) >= 4
    assert "".join(e["delta"] for e in of(events, "transcript.delta")) == "It left at nine."
    done = of(events, "response.done")[0]["response"]
    assert (done["status"], done["usage"]["output_tokens"]) == ("completed", 17 + 27)
    assert len(heard(events)) == 27 * 1920 * 2


@pytest.mark.parametrize(("format", "law"), [("audio/pcmu", "mulaw"), ("audio/pcma", "alaw")])
def test_a_telephone_call(caller, actor, question, format, law):
    ends = {"format": {"type": format}}
    caller.update(audio={"input": ends, "output": ends | {"speed": 1.5}})
    caller.speak(compress(resample(floats(pcm(question)), RATE, 8000), law).tobytes(), 160)
    assert len(heard(caller.until("response.done"))) == 3 * 640 / 1.5


def test_noise_makes_no_turn_but_a_client_can_commit_it(caller, actor):
    caller.speak(to_int16(0.01 * noise("pink", 20, RATE)).tobytes(), 10**6)
    caller.send(type="input_audio_buffer.commit")
    events = caller.until(TRANSCRIBED)
    assert events[0]["type"] == "input_audio_buffer.committed"
    assert (events[-1]["transcript"], events[-1]["usage"]["seconds"]) == ("", 20)


def test_the_client_can_end_turns_and_edit_the_history(caller, lfm3_folder, question):
    """After a truncation, a deletion and new instructions, against Python and a fresh prefill."""
    caller.hear_with(turn_detection=None, transcription=None)
    caller.update(max_output_tokens=30)
    caller.add("First.", id="first")
    caller.speak(pcm(question)[:20000])
    caller.ask("input_audio_buffer.cleared", type="input_audio_buffer.clear")
    caller.speak(pcm(question))
    caller.send(type="input_audio_buffer.commit")
    done = caller.respond()[-1]["response"]
    assert done["status_details"] == {"type": "incomplete", "reason": "max_output_tokens"}
    said = {"item_id": done["output"][0]["id"]}
    caller.send(type="conversation.item.truncate", **said, content_index=0, audio_end_ms=250)
    caller.send(type="conversation.item.delete", item_id="first")
    assert caller.add("Hurry.", "system", "root")["previous_item_id"] is None
    caller.add("Why?")
    events = caller.respond(instructions="Be brief.")
    kept = caller.ask("conversation.item.retrieved", type="conversation.item.retrieve", **said)

    with sonant.load(lfm3_folder, device="cpu", threads=1, precision="fp32") as engine:
        spoken = sonant.Message("user", audio=(floats(pcm(question)), RATE))
        chat = engine.conversation(seed=1, max_steps=30)
        list(first := chat.respond(sonant.Message("user", "First."), spoken))
        history = [sonant.Message("system", "Hurry."), spoken, first.message.truncated(0.25)]
        fresh = engine.conversation(instructions="Be brief.", history=history, seed=1, max_steps=30)
        list(expected := fresh.send("Why?"))
    assert kept["item"]["content"][0]["transcript"] == history[2].text != first.text
    assert of(events, "transcript.done")[0]["transcript"] == expected.text
    assert decibels(floats(heard(events)), floats(to_int16(expected.audio).tobytes())) > 60


@pytest.mark.parametrize("interrupts", [True, False])
def test_speaking_stops_the_reply(caller, actor, question, interrupts):
    caller.hear_with(turn_detection={"type": "semantic_vad", "interrupt_response": interrupts})
    actor.lines.append("On and on. " * (300 if interrupts else 2))
    actor.frame_s = 0.02
    caller.add("Hi.")
    caller.send(type="response.create")
    caller.until("response.output_audio.delta")
    assert caller.respond()[-1]["error"]["code"] == "conversation_already_has_active_response"
    caller.speak(pcm(question))
    caller.until("input_audio_buffer.speech_started")
    events = caller.until("response.done")
    done = events[-1]["response"]
    assert (done["status_details"] or {}).get("reason") == ("turn_detected" if interrupts else None)
    assert not (interrupts and heard(events))
    assert not of(events, "response.created")
    events = caller.until("response.done")
    assert of(events, "transcript.done")[0]["transcript"] == "Yes."
    assert events[-1]["response"]["usage"]["input_tokens"] > done["usage"]["total_tokens"]


def test_truncating_a_reply_under_way_cancels_it(caller, actor):
    actor.lines.append("On and on. " * 300)
    actor.frame_s = 0.02
    caller.add("Hi.")
    caller.send(type="response.create")
    said = {"item_id": caller.until("response.output_audio.delta")[-1]["item_id"]}
    caller.send(type="conversation.item.truncate", **said, audio_end_ms=40)
    assert caller.until("conversation.item.truncated")[-2]["response"]["status"] == "cancelled"
    item = caller.ask("conversation.item.retrieved", type="conversation.item.retrieve", **said)
    assert item["item"]["content"] == [{"type": "output_audio", "transcript": "On and"}]


def test_a_tool_call_and_its_result(caller, actor):
    assert caller.update(tools=TOOLS)["session"]["tools"] == TOOLS
    actor.notes += [f"Wait.{CALL}", "Warm."]
    caller.add("Oslo?")
    events = caller.respond(output_modalities=["text"])
    message, call = events[-1]["response"]["output"]
    assert message["content"] == [{"type": "output_text", "text": "Wait."}]
    assert (call["name"], json.loads(call["arguments"])) == ("weather", {"city": "Oslo"})
    assert of(events, "arguments.done")[0]["call_id"] == call["call_id"]
    assert of(events, "conversation.item.added")[1]["previous_item_id"] == message["id"]
    caller.add("", type="function_call_output", call_id=call["call_id"], output="22")
    second = caller.respond(output_modalities=["text"])[-1]["response"]
    result = "^tool\n<tool_response>\n22\n</tool_response>$\n^assistant\n<think></think>"
    first = events[-1]["response"]["usage"]["total_tokens"]
    assert second["usage"]["input_tokens"] == first + len("\n\n$\n") + len(result)


def test_reading_aloud_on_a_model_that_listens(listener, caller):
    text = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    for response, joins in [
        ({"input": [text], "conversation": "none"}, False),
        ({"input": [], "instructions": "Say exactly the following: Hi"}, True),
    ]:
        events = caller.respond(**response)
        assert of(events, "transcript.done")[0]["transcript"] == "Hi"
        assert (any(heard(events)), bool(of(events, "conversation.item.added"))) == (True, joins)
    with calling(listener, "intent=speech") as reader:
        reader.send(type="conversation.item.create", item=text)
        assert of(reader.respond(), "transcript.done")[0]["transcript"] == "Hi"


def test_text_items_are_read_aloud_until_a_client_shows_that_it_converses(listener, actor):
    def said(**response):
        return of(caller.respond(**response), "transcript.done")[0]["transcript"]

    for converse in (
        lambda: caller.update(instructions="Be brief.", tools=[]),
        lambda: caller.update(tool_choice="auto"),
        lambda: caller.hear_with(turn_detection={"type": "server_vad"}),
        lambda: caller.respond(instructions="Greet the caller."),
        lambda: caller.speak(bytes(960)),
    ):
        with calling(listener, "model=gpt-realtime") as caller:
            caller.update(audio={"output": {"speed": 2}})
            caller.add("Hi")
            caller.add("Ho")
            assert said() == "Hi\nHo"
            caller.add("Ha")
            assert said() == "Ha"
            converse()
            caller.add("Hi")
            assert said() == "Yes."


@pytest.mark.parametrize(
    "instructions",
    ["Speak warmly.", "Read this aloud:", "Read the following text: slowly, like a poem"],
)
def test_a_client_that_reads_aloud_may_send_instructions(listener, actor, instructions):
    settings = {"instructions": instructions, "output_modalities": ["audio"]}
    with calling(listener, "model=gpt-realtime") as caller:
        caller.update(**settings, audio={"input": {"turn_detection": None}}, tool_choice="none")
        caller.add("You are a reader.", role="system")
        for response in ({}, settings):
            caller.add("Hi")
            assert of(caller.respond(**response), "transcript.done")[0]["transcript"] == "Hi"


def test_a_client_that_reads_aloud_never_runs_out_of_items(listener, actor, monkeypatch):
    for module in ("items", "conversation"):
        monkeypatch.setattr(f"sonant.server.protocols.realtime.{module}.MAX_ITEMS", 2)
    with calling(listener, "model=gpt-realtime") as caller:
        for text in ("Hi", "Ho", "Ha"):
            assert caller.add(text, id="mine")["type"] == "conversation.item.done"
            assert of(caller.respond(), "transcript.done")[0]["transcript"] == text


def test_the_sessions_instructions_are_never_read_aloud(caller, actor):
    """LiveKit repeats them at the start of a response's own."""
    caller.update(instructions=(rules := "Say exactly: the truth."))
    for own, said in [("Greet the caller.", "Yes."), ("Say exactly: Hi", "Hi")]:
        events = caller.respond(instructions=f"{rules}\n{own}")
        assert of(events, "transcript.done")[0]["transcript"] == said


def test_bad_events_leave_the_conversation_as_it_was(listener, caller, actor):
    assert caller.respond()[-1]["response"]["status"] == "failed"
    caller.add("Hi.", id="mine")
    said = caller.respond()[-1]["response"]["output"][0]["id"]
    before = caller.respond(conversation="none")[-1]["response"]["usage"]
    session = caller.update()["session"]

    def item(**fields):
        return {"type": "conversation.item.create", "item": fields}

    def update(**fields):
        return {"type": "session.update", "session": {"instructions": "New.", **fields}}

    truncate = {"type": "conversation.item.truncate", "audio_end_ms": 0}
    for event in [
        {"type": "input_audio_buffer.append", "audio": "é!"},
        {"type": "input_audio_buffer.append"},
        {"type": "input_audio_buffer.commit"},
        {"type": "conversation.item.delete", "item_id": "nobody"},
        {"type": "conversation.item.retrieve"},
        {"type": "response.cancel"},
        {"type": "response.create", "response": {"input": [{"type": "item_reference", "id": "x"}]}},
        truncate | {"item_id": "mine"},
        truncate | {"item_id": said, "audio_end_ms": 60_000},
        truncate | {"item_id": said, "audio_end_ms": -1},
        item(id="mine", content=[{"text": "Again."}]),
        item(content=[{"text": "Lost."}]) | {"previous_item_id": "nobody"},
        item(content=[{"type": "input_image", "image_url": "data:"}]),
        item(content=[{"audio": as_base64(b"odd")}]),
        item(content=[{"audio": as_base64(bytes(121 * 2 * RATE))}]),
        item(content=[{"text": "x" * 20_001}]),
        item(role="robot"),
        item(type="function_call", name="f", arguments="[1"),
        item(type="function_call_output", call_id="c"),
        update(tools=[{"type": "mcp"}]),
        update(tools=[{"name": f"t{index}"} for index in range(65)]),
        update(tools=[{"name": "t", "description": "x" * 40_000}]),
        update(tools=TOOLS, tool_choice={"type": "function", "name": "other"}),
        update(audio={"input": {"turn_detection": {"threshold": 2}}}),
        update(audio={"input": {"format": {"type": "audio/pcm", "rate": 16000}}}),
    ]:
        caller.send(**event, event_id="bad")
        error = caller.next()["error"]
        assert (error["event_id"], error["type"]) == ("bad", "invalid_request_error"), event
    assert caller.update()["session"] == session
    assert caller.respond(conversation="none")[-1]["response"]["usage"] == before


def test_limits_on_buffered_audio_and_items(caller, actor, question, monkeypatch):
    monkeypatch.setattr("sonant.server.protocols.realtime.input_audio.MAX_TURN_S", 3)
    for module in ("items", "conversation"):
        monkeypatch.setattr(f"sonant.server.protocols.realtime.{module}.MAX_ITEMS", 2)
    caller.hear_with(turn_detection={"silence_duration_ms": 9000, "create_response": False})
    caller.speak(pcm(np.tile(question, 3), after_s=0)[: 4 * 2 * RATE])
    assert caller.until(TRANSCRIBED)[-1]["usage"]["seconds"] == pytest.approx(3, abs=0.3)

    caller.hear_with(turn_detection=None, transcription=None)
    caller.speak(bytes(7 * 2 * RATE) + pcm(question, 0, 3)[: 2 * 2 * RATE], 2 * RATE)
    append = {"type": "input_audio_buffer.append", "audio": as_base64(bytes(2 * RATE))}
    assert caller.ask("error", **append, event_id="x")["error"]["event_id"] == "x"
    caller.ask("conversation.item.done", type="input_audio_buffer.commit")
    assert "holds 2 items" in caller.add("More.")["error"]["message"]
    assert len(of(caller.respond(), "conversation.item.deleted")) == 1


@pytest.mark.parametrize("seed", range(2))
def test_events_in_any_order_keep_the_two_sides_agreed(caller, actor, question, seed):
    """No failure is the server's own, each response ends once, and items follow known ones."""
    chance, items, events = random.Random(seed), [], []
    actor.lines += chance.choices(["Yes.", "On and on.", f"Hm.{CALL}"], k=99)
    speech = pcm(question)

    def act():
        item = {"item_id": chance.choice(items[-2:] or ["none"])}
        detection = chance.choice([None, {}, {"interrupt_response": False}])
        session = {"tools": TOOLS, "audio": {"input": {"turn_detection": detection}}}
        kind, fields = chance.choice(
            [
                *[("input_audio_buffer.append", {"audio": as_base64(speech)})] * 2,
                ("input_audio_buffer.append", {"audio": as_base64(speech[:50_000])}),
                ("input_audio_buffer.commit", {}),
                ("input_audio_buffer.clear", {}),
                ("conversation.item.create", {"item": {"content": [{"text": "Hi."}]}}),
                ("conversation.item.delete", item),
                ("conversation.item.truncate", item | {"audio_end_ms": chance.choice([0, 90])}),
                ("response.create", {"response": {"output_modalities": ["text"]}}),
                ("response.create", {}),
                ("response.cancel", {}),
                ("session.update", {"session": session}),
            ]
        )
        caller.send(type=kind, **fields)
        time.sleep(chance.choice([0, 0, 0.05]))

    for step in [act] * 40 + [lambda: caller.send(type="response.cancel")]:
        step()
        caller.send(type="unknown")
        while (event := caller.next()).get("error", {}).get("code") != "unsupported_event":
            events.append(event)
            if event["type"] == "conversation.item.added":
                assert event["previous_item_id"] in (None, *items)
                items.append(event["item"]["id"])
            elif event["type"] == "conversation.item.deleted":
                items.remove(event["item_id"])
    assert "server_error" not in json.dumps(events)
    created, done = (
        [e["response"]["id"] for e in of(events, k)] for k in ("response.created", "response.done")
    )
    assert sorted(created) == sorted(done) != []


def test_an_idle_conversation_leaves_the_device_to_others(listener, caller, actor, question):
    caller.speak(pcm(question))
    until_all(caller, "response.done", TRANSCRIBED)
    wait_until(lambda: not listener.metric("sonant_active_streams"))
    with calling(listener) as other:  # It leaves in the middle of a turn.
        other.speak(pcm(question, after_s=0))
        wait_until(lambda: listener.metric("sonant_active_streams"))


@pytest.mark.accept
def test_a_model_without_tools_in_another_process(tmp_path, question):
    flags = "-m", write_lfm2(tmp_path / "lfm"), "--engine-process", "--threads", "1"
    with command(tmp_path / "log", *flags, seconds=120) as server, calling(server) as caller:
        for _ in range(2):
            caller.send(type="session.update", session={"tools": TOOLS, "max_output_tokens": 9})
        events = caller.until("session.updated") + caller.until("session.updated")
        assert [event.get("code") for event in events] == ["tools_ignored", None, None]
        for _ in range(2):
            caller.speak(pcm(question))
            assert len(heard(until_all(caller, "response.done", TRANSCRIBED))) == 3 * 1920 * 2


def test_client_secrets(lfm3_folder):
    def mint(key="key", **body):
        headers = {"Authorization": f"Bearer {key}"}
        return server.http.post("/v1/realtime/client_secrets", json=body, headers=headers)

    def opens(secret, path="/v1/realtime"):
        offers = ["realtime", f"openai-insecure-api-key.{secret}"]
        try:
            with server.socket(path, subprotocols=offers) as socket:
                return socket.next()["session"]
        except InvalidStatus as refusal:
            return refusal.response.status_code

    with serving_lfm(lfm3_folder, api_key="key") as server:
        session = {"instructions": SHORT, "audio": {"input": {"turn_detection": None}}}
        minted = mint(session=session, expires_after={"seconds": 60}).json()
        secret = minted["value"]
        assert minted["expires_at"] == pytest.approx(time.time() + 60, abs=10)
        assert opens(secret).items() >= minted["session"].items()
        assert minted["session"]["instructions"] == SHORT
        assert minted["session"]["audio"]["input"]["turn_detection"] is None

        assert mint(secret).status_code == mint("wrong").status_code == 401
        assert server.speak(headers={"Authorization": f"Bearer {secret}"}).status_code == 401
        assert opens(secret, "/tts/websocket") == opens(secret[:-2]) == opens("ek_") == 401
        assert opens(client_secrets.issue("key", int(time.time()) - 1, {})) == 401
        assert opens(client_secrets.issue("other", minted["expires_at"], {})) == 401
        assert mint(expires_after={"seconds": 10**6}).status_code == 400
        incompressible = as_base64(np.random.default_rng(0).bytes(7000))
        assert mint(session={"instructions": incompressible}).status_code == 413
