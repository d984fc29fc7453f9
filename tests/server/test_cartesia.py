import base64
import random
import subprocess
import sys
from pathlib import Path

import pytest

from sonant.audio.recordings import read_recording
from sonant.audio.subtitles import TimedWord
from sonant.server.protocols.cartesia.tags import Tags
from tests.server.servers import LONG, SHORT

MORE = {"continue": True}
TAGGED = '<speed ratio="2" /> Is 1 < 2? <spell>ab1</spell>, <emotion value="sad"/>[laughter] no.'


@pytest.fixture
def socket(server):
    with server.socket("/tts/websocket") as socket:
        yield socket


def audio(messages):
    return b"".join(base64.b64decode(m["data"]) for m in messages if m["type"] == "chunk")


def timings(messages, key):
    return [x for m in messages if m["type"] == "timestamps" for x in m["word_timestamps"][key]]


def test_words_are_timed_as_written_at_a_telephone_rate(socket):
    format = {"container": "raw", "encoding": "pcm_mulaw", "sample_rate": 8000}
    voice = {"mode": "id", "id": "f786b574-daa5-4673-aa0c-cbe3e8534c02"}
    first = {"output_format": format, "voice": voice, "add_timestamps": True, "language": "en-US"}
    for fragment in ["It costs $", "5. <vol", 'ume ratio="2" />Type <spell>a', "b1</spell>."]:
        socket.send(context_id="a", transcript=fragment, **first, **MORE)
    socket.send(context_id="a", transcript="")
    messages = socket.until("done", "error")
    assert {message["context_id"] for message in messages} == {"a"}
    assert timings(messages, "words") == ["It", "costs", "$5.", "Type", "ab1."]
    assert timings(messages, "start") == sorted(timings(messages, "start"))
    assert 0 <= len(audio(messages)) / 8000 - timings(messages, "end")[-1] < 1


def test_with_no_delay_audio_and_words_come_before_more_text(socket):
    settings = {"max_buffer_delay_ms": 0, "add_timestamps": True, **MORE}
    socket.send(context_id="a", transcript="Well then", **settings)
    assert timings(socket.until("timestamps"), "words") == ["Well", "then"]


def test_a_locale_stands_for_the_language(server):
    reply = server.http.post("/tts/bytes", json={"transcript": SHORT, "locale": "ja-JP"})
    assert "Japanese" in reply.json()["error"]["message"]


def test_a_flush_is_answered_after_its_audio_and_times_run_on(socket):
    socket.send(context_id="a", transcript="One", flush=True, add_timestamps=True, **MORE)
    socket.send(context_id="a", transcript="", flush=True, **MORE)
    socket.send(context_id="a", transcript='Two <break time="2s" /> three.')
    first, second, rest = (
        socket.until("flush_done"),
        socket.until("flush_done"),
        socket.until("done"),
    )
    assert [{m["flush_id"] for m in part} for part in (first, second, rest[:-1])] == [{1}, {2}, {3}]
    assert len(second) == 1 and any(message.get("step_time") for message in first)
    assert timings(first, "words") + timings(rest, "words") == ["One", "Two", "three."]
    assert timings(rest, "start")[0] >= len(audio(first)) / 48000
    assert timings(rest, "start")[1] - timings(rest, "end")[0] > 1.9


def test_cancelling_one_context_leaves_the_other(socket):
    socket.send(context_id="long", transcript=LONG, **MORE)
    socket.next()
    socket.send(context_id="short", transcript=SHORT, **MORE)
    socket.send(context_id="long", cancel=True)
    socket.send(context_id="unknown", cancel=True)
    assert socket.until("done")[-1]["context_id"] == "long"
    socket.send(context_id="short")
    assert {message["context_id"] for message in socket.until("done")} == {"short"}


def test_an_empty_or_abandoned_context_ends_with_audio(socket, monkeypatch):
    socket.send(context_id="empty", transcript=" ")
    assert audio(socket.until("done"))
    monkeypatch.setattr("sonant.server.protocols.cartesia.contexts.IDLE_S", 0.05)
    socket.send(context_id="left", transcript="And so", max_buffer_delay_ms=10, **MORE)
    assert any(audio(socket.until("done")))


@pytest.mark.parametrize(
    "fault",
    [
        {"voice": {"id": "nobody"}},
        {"voice": {"mode": "embedding", "embedding": [1.0]}},
        {"output_format": {"container": "mp3"}},
        {"output_format": {"sample_rate": 1}},
        {"transcript": None},
    ],
)
def test_an_error_names_its_context_and_is_not_done(socket, fault):
    socket.send(**{"context_id": "a", "transcript": SHORT} | fault)
    error = socket.next()
    assert (error["type"], error["context_id"], error["status_code"]) == ("error", "a", 400)
    assert "done" not in error
    socket.send(context_id="a", transcript=SHORT)
    assert socket.until("done", "error")[-1]["done"]


def test_a_failure_is_an_error(socket, breaking):
    socket.send(context_id="a", transcript=SHORT)
    assert [message["type"] for message in socket.until("done", "error")] == ["chunk", "error"]


def test_a_contexts_whole_text_is_limited(socket):
    for _ in range(3):
        socket.send(context_id="a", transcript=" " * 7000, **MORE)
    assert socket.until("error")[-1]["error_code"] == "text_too_long"


def test_bytes_are_posted_whole(server):
    def size(**format):
        body = {"transcript": "<emotion value='sad' />", "output_format": format}
        return len(server.http.post("/tts/bytes", json=body).raise_for_status().content)

    assert size(encoding="pcm_f32le", sample_rate=16000) == 16000
    assert size(container="wav", sample_rate=8000) == 44 + 4000


def test_tags_are_removed_wherever_the_text_is_cut():
    chance = random.Random(1)
    assert Tags().remove(TAGGED, last=True).split() == "Is 1 < 2? A B 1, no.".split()  # noqa: SIM905
    for _ in range(300):
        tags, cuts = Tags(), sorted(chance.sample(range(len(TAGGED)), 12))
        fragments = [TAGGED[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        said = "".join(tags.remove(f, last=False) for f in fragments) + tags.remove("", last=True)
        assert said.replace(" ", "") == "Is1<2?AB1,no."


def test_a_spelled_word_is_timed_once_even_across_pieces():
    tags = Tags()
    said = tags.remove("<spell>xy</spell> z", last=True)
    x, y, z = (TimedWord(c, 0, 1, said.index(c), said.index(c) + 1) for c in "XYz")
    assert [word.text for word in tags.as_written([x]) + tags.as_written([y, z])] == ["xy", "z"]


def test_the_example_runs(server, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "stream_to_server.py"
    arguments = [example, f"ws://127.0.0.1:{server.port}", tmp_path / "reply.wav"]
    assert " 7:30.\n" in subprocess.check_output([sys.executable, *arguments], text=True)
    assert read_recording(tmp_path / "reply.wav", max_seconds=30).seconds > 2
