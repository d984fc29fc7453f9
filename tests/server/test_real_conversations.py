"""Real clients, with their default settings, in conversation with a scripted LFM3."""

import base64
import json
import os
import subprocess

import pytest

from sonant.audio.encoding import encode
from sonant.server.protocols.realtime.items import Item
from tests.server.talking import RATE, as_base64, pcm
from tests.server.test_real_clients import FRAMEWORKS, SCRIPTS
from tests.support.actor import CALL, TRANSCRIPT, WEATHER
from tests.support.utterances import utterances

pytestmark = pytest.mark.accept
LONG = "On and on. " * 60


@pytest.mark.parametrize("framework", ["pipecat", "livekit"])
def test_three_turns_with_a_barge_in_and_a_tool_call(
    listener, actor, tiny, tmp_path, monkeypatch, framework
):
    assert FRAMEWORKS.exists(), "run `make .venv-clients`"
    for index, clip in enumerate(utterances(tiny, 3)):
        (tmp_path / f"{index}.pcm").write_bytes(pcm(clip, before_s=0.1))
    actor.lines += ["Hello.", LONG, f"Wait.{CALL}", "It is warm.", "Goodbye."]
    cuts, truncate = [], Item.truncate
    monkeypatch.setattr(Item, "truncate", lambda item, s: [cuts.append(item), truncate(item, s)])
    actor.frame_s = 0.01  # The long reply is still being made when the caller speaks.

    script = SCRIPTS / f"talk_with_{framework}.py"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}
    subprocess.run(
        [FRAMEWORKS, script, listener.url, "key", tmp_path], env=offline, check=True, timeout=240
    )
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["errors"], report["cities"]) == ([], ["Oslo"])
    heard, said = ([t for role, t in report["said"] if role == r] for r in ("user", "assistant"))
    assert heard == [TRANSCRIPT] * 3
    assert said[:1] + said[2:] == ["Hello.", "Wait.", "It is warm.", "Goodbye."]
    [cut] = cuts
    assert cut.status == "incomplete"
    assert 0.5 < cut.message.audio_s < report["audio_s"]
    assert said[1].startswith(cut.message.text.rstrip())
    assert len(cut.message.text) < len(said[1]) < len(LONG)


def test_openais_own_client(listener, actor, question):
    import openai

    actor.lines += ["Nine.", "Ten.", "Eleven."]
    with openai.OpenAI(api_key="key", base_url=f"{listener.url}/v1", max_retries=0) as client:
        recording = {"data": as_base64(encode(question, RATE, "wav")), "format": "wav"}
        messages = [
            {"role": "user", "content": [{"type": "input_audio", "input_audio": recording}]}
        ]
        asked = {"model": "gpt-audio", "modalities": ["text", "audio"], "messages": messages}
        asked["tools"] = [{"type": "function", "function": WEATHER}]
        reply = client.chat.completions.create(**asked, audio={"voice": "alloy", "format": "wav"})
        audio = reply.choices[0].message.audio
        assert (audio.transcript, base64.b64decode(audio.data)[:4]) == ("Nine.", b"RIFF")
        messages += [
            {"role": "assistant", "audio": {"id": audio.id}},
            {"role": "user", "content": "And?"},
        ]
        with client.chat.completions.stream(
            **asked, audio={"voice": "alloy", "format": "pcm16"}
        ) as stream:
            audio = stream.get_final_completion().choices[0].message.audio
        assert (audio.transcript, len(base64.b64decode(audio.data))) == ("Ten.", 3 * 1920 * 2)

        session = {"type": "realtime", "instructions": "Be kind."}
        secret = client.realtime.client_secrets.create(session=session).value
    socket = listener.url.replace("http", "ws") + "/v1"
    with (
        openai.OpenAI(api_key=secret, websocket_base_url=socket) as browser,
        browser.realtime.connect(model="gpt-realtime") as connection,
    ):
        assert connection.recv().session.instructions == "Be kind."
        connection.input_audio_buffer.append(audio=as_base64(pcm(question)))
        done = next(event for event in connection if event.type == "response.done")
        assert done.response.output[0].content[0].transcript == "Eleven."
