import base64
from itertools import groupby

import pytest

from sonant.server.protocols.realtime.messages import Configuration, SessionSettings
from tests.server.servers import LONG, SHORT, serving


@pytest.fixture
def socket(server):
    with server.socket("/v1/realtime?model=gpt-realtime") as socket:
        assert socket.next()["type"] == "session.created"
        yield socket


def item(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def create(socket, text, **response):
    socket.send(type="response.create", response={"input": [item(text)], **response})


def audio(events):
    return b"".join(base64.b64decode(event["delta"]) for event in events if "delta" in event)


def test_responses_are_spoken_in_order_on_one_seat():
    with serving(max_requests=1, max_wait=0) as server, server.socket("/v1/realtime") as socket:
        for number in "123":
            create(socket, SHORT, metadata={"context_id": number})
        events = [event for _ in range(3) for event in socket.until("response.done")]
    created = [event["response"] for event in events if event["type"] == "response.created"]
    done = [event["response"] for event in events if event["type"] == "response.done"]
    spoken = [id for id, _ in groupby(event["response_id"] for event in events if "delta" in event)]
    assert [response["metadata"]["context_id"] for response in created] == list("123")
    assert spoken == [response["id"] for response in created] == [r["id"] for r in done]
    assert {response["status"] for response in done} == {"completed"}


def test_the_session_sets_the_format_and_instructions_are_not_spoken(socket):
    output = {"format": {"type": "audio/pcmu"}, "voice": "marin"}
    socket.send(type="session.update", session={"instructions": LONG, "audio": {"output": output}})
    assert socket.next()["session"]["audio"]["output"]["format"]["rate"] == 8000
    create(socket, "...", instructions=LONG)
    assert len(audio(socket.until("response.done"))) == 2000


def test_a_conversations_settings_are_ignored_whatever_they_hold(socket):
    audio = {"input": {"format": {"rate": 16000}}, "output": {"speed": 2}}
    socket.send(type="session.update", session={"audio": audio, "max_output_tokens": 0, "tools": 1})
    assert socket.next()["session"]["audio"]["output"]["speed"] == 2


def test_only_delivery_instructions_are_a_style():
    def style(instructions):
        return SessionSettings().changed(Configuration(instructions=instructions)).style

    assert style("Read it.\n\nDelivery instructions: Whisper.") == "Whisper."
    assert style("Read it.") is None


def test_conversation_items_are_read_by_the_next_response(socket):
    socket.send(type="conversation.item.create", item=item(SHORT) | {"id": "mine"})
    assert socket.next()["item"]["id"] == "mine"
    wrong_rate = {"audio": {"output": {"format": {"rate": 8000}}}}
    socket.send(type="response.create", event_id="refused", response=wrong_rate)
    assert socket.next()["error"]["event_id"] == "refused"
    socket.send(type="response.create")
    events = socket.until("response.done")
    assert any(audio(events))
    assert events[-1]["response"]["output"][0]["content"][0]["transcript"] == SHORT


def test_items_that_wait_come_before_instructions_that_seem_to_dictate(socket):
    socket.send(type="conversation.item.create", item=item(SHORT))
    socket.send(type="response.create", response={"instructions": "Read this aloud: softly"})
    done = socket.until("response.done")[-1]["response"]
    assert done["output"][0]["content"][0]["transcript"] == SHORT


def test_cancelling_ends_a_response_once(server, socket):
    create(socket, LONG)
    first = socket.next()["response"]["id"]
    create(socket, LONG)
    second = socket.until("response.created")[-1]["response"]["id"]
    for id in (second, first):
        socket.send(type="response.cancel", response_id=id)
        done = socket.until("response.done")[-1]["response"]
        assert (done["id"], done["status"]) == (id, "cancelled")
    socket.send(type="response.cancel", response_id=first)
    assert socket.next()["error"]["code"] == "response_cancel_not_active"
    assert not server.service.leases


def test_a_failed_response_says_so(socket, breaking):
    create(socket, SHORT, audio={"output": {"voice": "nobody"}})
    create(socket, SHORT)
    failures = [socket.until("response.done")[-1]["response"] for _ in range(2)]
    assert {failure["status"] for failure in failures} == {"failed"}
    codes = [failure["status_details"]["error"]["code"] for failure in failures]
    assert codes == ["invalid_request", "internal"]


@pytest.mark.parametrize(
    "message", ["", "[1]", b"\xff", '{"type": 1}', '{"type": "input_audio_buffer.append"}']
)
def test_a_bad_message_leaves_the_socket_usable(socket, message):
    socket.connection.send(message)
    assert socket.next()["error"]["type"] == "invalid_request_error"
    socket.send(type="session.update")
    assert socket.next()["type"] == "session.updated"


def test_leaving_frees_the_seat(socket):
    create(socket, LONG)
    create(socket, LONG)
    assert audio(socket.until("response.output_audio.delta"))


def test_metadata_is_bounded(socket):
    create(socket, SHORT, metadata={"notes": ["a" * 1000] * 17})
    assert socket.next()["error"]["code"] == "too_large"
    create(socket, SHORT, metadata={f"{n:064}": "a" * 512 for n in range(16)})
    assert socket.until("response.done")[-1]["response"]["status"] == "completed"


def test_the_transcript_is_timed_on_request(socket):
    create(socket, "It is 5 now.", audio={"output": {"word_timings": True}})
    deltas = [event for event in socket.until("response.done") if "start_time" in event]
    assert [event["delta"] for event in deltas] == ["It", " is", " 5", " now."]
    assert deltas[0]["end_time"] <= deltas[-1]["start_time"] < deltas[-1]["end_time"]


@pytest.mark.parametrize(
    "response",
    [
        {"input": [], "instructions": f"Say exactly the following:\n{SHORT}"},
        {"instructions": f"Please read this aloud, word for word: {SHORT}"},
        {"input": [], "instructions": f"Be kind.\nSay: {SHORT}"},
    ],
)
def test_instructions_can_dictate_the_text(socket, response):
    socket.send(type="response.create", response=response)
    events = socket.until("response.done")
    assert [kind.removeprefix("response.") for kind, _ in groupby(e["type"] for e in events)] == [
        *("created", "output_item.added", "content_part.added", "output_audio_transcript.delta"),
        *("output_audio.delta", "output_audio.done", "output_audio_transcript.done"),
        *("content_part.done", "output_item.done", "done"),
    ]
    assert events[3]["delta"] == events[-3]["part"]["transcript"] == SHORT
    assert len(audio(events[4:])) > 24000


@pytest.mark.parametrize(
    "response",
    [
        {},
        {"input": [item(" ")]},
        {"input": [], "instructions": "Read the following rules: be warm."},
        {"instructions": "If asked,\nsay exactly: no."},
    ],
)
def test_a_response_with_nothing_to_say_fails(socket, response):
    socket.send(type="response.create", response=response)
    created, done = socket.until("response.done")
    assert done["response"]["id"] == created["response"]["id"]
    assert "nothing to read aloud" in done["response"]["status_details"]["error"]["message"]
