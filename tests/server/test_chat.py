import base64
import json

import pytest

from sonant.audio.encoding import encode
from sonant.audio.recordings import read_recording
from tests.server.talking import RATE, as_base64
from tests.support.actor import CALL, WEATHER

HI = {"role": "user", "content": "Hi."}
SPOKEN = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "flac"}}
TOOLS = [{"type": "function", "function": WEATHER}]


def complete(server, *messages, **fields):
    body = {"model": "gpt-audio", "messages": messages, **fields}
    return server.http.post("/v1/chat/completions", json=body)


def chunks(reply):
    *events, done = (block.removeprefix("data: ") for block in reply.text.strip().split("\n\n"))
    assert done == "[DONE]"
    return list(map(json.loads, events))


def test_audio_in_and_out_whole_and_streamed(listener, question):
    recording = {"data": as_base64(encode(question, RATE, "mp3")), "format": "mp3"}
    asked = {"role": "user", "content": [{"type": "input_audio", "input_audio": recording}]}
    whole = complete(listener, asked, **SPOKEN, max_tokens=20).json()
    [choice] = whole["choices"]
    audio = choice["message"]["audio"]
    assert (choice["finish_reason"], whole["usage"]["completion_tokens"]) == ("length", 20)
    assert (
        whole["usage"]["prompt_tokens"]
        > complete(listener, HI, max_tokens=1).json()["usage"]["prompt_tokens"]
    )

    fields = {"audio": {"format": "pcm16"}, "stream_options": {"include_usage": True}}
    *parts, last = chunks(complete(listener, asked, **SPOKEN | fields, max_tokens=20, stream=True))
    deltas = [part["choices"][0]["delta"].get("audio", {}) for part in parts]
    assert "".join(delta.get("transcript", "") for delta in deltas) == audio["transcript"]
    decoded = read_recording(base64.b64decode(audio["data"]), max_seconds=9)
    streamed = b"".join(base64.b64decode(delta.get("data", "")) for delta in deltas)
    assert streamed == encode(decoded.audio, RATE, "pcm")
    assert last["usage"] == whole["usage"]

    by_id, by_text = (
        complete(listener, asked, {"role": "assistant", **said}, HI, max_tokens=4).json()
        for said in ({"audio": {"id": audio["id"]}}, {"content": audio["transcript"]})
    )
    assert (by_id["choices"], by_id["usage"]) == (by_text["choices"], by_text["usage"])


def test_a_tool_call_and_its_result(listener, actor):
    actor.notes += [CALL, CALL, "Warm.", "<tool_call>?"]
    [choice] = complete(listener, HI, tools=TOOLS).json()["choices"]
    [call] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
    assert call["function"] == {"name": "weather", "arguments": '{"city":"Oslo"}'}
    streamed = chunks(complete(listener, HI, tools=TOOLS, stream=True))[-2]["choices"][0]
    assert streamed["delta"]["tool_calls"][0]["function"] == call["function"]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "22"}
    answer = complete(listener, HI, choice["message"], result, tools=TOOLS).json()
    assert answer["choices"][0]["message"]["content"] == "Warm."
    assert complete(listener, HI, tools=TOOLS).json()["error"]["code"] == "bad_tool_call"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": [{"type": "image_url"}]}, "content.0.type: Input should be 'text' or"),
        ({"content": [{"type": "input_audio"}]}, "needs input_audio.data"),
        ({"content": [{"type": "input_audio", "input_audio": {"data": "AAAA"}}]}, "cannot read"),
        ({"content": [{"type": "input_audio", "input_audio": {"data": "?"}}]}, "base64"),
        ({"role": "assistant", "audio": {"id": "audio_abc123"}}, "audio id"),
        ({"content": "x" * 19_000}, "send less"),
    ],
)
def test_bad_requests_get_their_status(listener, message, cause, stream):
    reply = complete(listener, HI | {"content": None} | message, stream=stream)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


def test_a_model_that_only_speaks_says_so(server):
    assert "only speaks" in complete(server, HI).json()["error"]["message"]
