import base64
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from sonant.audio.recordings import read_recording
from sonant.audio.subtitles import TimedWord
from sonant.server.protocols.cartesia.tags import TagFilter
from tests.server.servers import CLIP, LONG, SHORT, wait_until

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
    words = []
    while len(words) < 2:
        words += timings(socket.until("timestamps"), "words")
    assert words == ["Well", "then"]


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
    monkeypatch.setattr("sonant.server.contexts.PAUSE_S", 0.05)
    monkeypatch.setattr("sonant.server.contexts.IDLE_S", 0.05)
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


@pytest.mark.parametrize("fault", ["voice", "message", "draining"])
def test_a_context_that_failed_stays_failed_until_it_is_ended(server, socket, monkeypatch, fault):
    extra = {"voice": {"voice": "nobody"}, "message": {"flush": 3}}.get(fault, {})
    with monkeypatch.context() as patch:
        if fault == "draining":
            patch.setattr(server.service, "status", "draining")
        socket.send(context_id="a", transcript="Please do not ", **MORE, **extra)
        first = socket.next()
    socket.send(context_id="a", transcript="take the second dose. ", flush=True, **MORE)
    socket.send(context_id="a", transcript="Thank you.")
    assert (first["type"], socket.next()) == ("error", first)
    socket.send(context_id="a", transcript=SHORT, add_timestamps=True)
    assert timings(socket.until("done", "error"), "words") == SHORT.split()


def test_a_context_outlasts_a_pause_and_its_times_count_on(server, socket, monkeypatch):
    monkeypatch.setattr("sonant.server.contexts.PAUSE_S", 0.05)
    settings = {"max_buffer_delay_ms": 0, "add_timestamps": True, **MORE}
    socket.send(context_id="a", transcript="Let me look. ", **settings)
    messages = [socket.next()]
    wait_until(lambda: not server.service.leases)
    socket.send(context_id="a", transcript="It is <spell>b2</spell>.")
    messages += socket.until("done", "error")
    assert timings(messages, "words") == ["Let", "me", "look.", "It", "is", "b2."]
    assert timings(messages, "start")[3] >= timings(messages, "end")[2]
    assert 0 <= len(audio(messages)) / 48000 - timings(messages, "end")[-1] < 1


def test_contexts_that_were_left_open_make_room_for_new_ones(socket, monkeypatch):
    monkeypatch.setattr("sonant.server.contexts.PAUSE_S", 0)
    for number in range(64):
        socket.send(context_id=str(number), **MORE)
    socket.send(context_id="new", transcript=SHORT)
    oldest, *rest = socket.until("done")
    assert (oldest["type"], oldest["context_id"]) == ("error", "0")
    assert {message["context_id"] for message in rest} == {"new"}


def test_events_carry_audio_and_words(server):
    body = {"transcript": "Type <spell>ab</spell>.", "add_timestamps": True, "context_id": "c"}
    lines = server.http.post("/tts/sse", json=body).text.splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    assert [line[7:] for line in lines if line.startswith("event: ")] == [e["type"] for e in events]
    assert timings(events, "words") == ["Type", "ab."]
    assert any(audio(events)) and events[-1]["done"] and events[-1]["context_id"] == "c"


def test_voices_are_cloned_listed_in_pages_and_deleted(server):
    def ids(**query):
        return [voice["id"] for voice in server.http.get("/voices", params=query).json()["data"]]

    form = {"name": "Anna", "language": "en"}
    assert server.http.post("/voices/clone", data=form, files={"clip": CLIP}).json()["id"] == "Anna"
    assert (ids(limit=2), ids(starting_after="john"), ids(starting_after="lj")) == (
        ["Anna", "john"],
        ["lj"],
        [],
    )
    assert ids(is_owner="true") == ids(q="ann") == ids(ending_before="john") == ["Anna"]
    assert server.http.post("/tts/bytes", json={"transcript": SHORT, "voice": "Anna"}).is_success
    assert server.http.delete("/voices/Anna").status_code == 204
    assert server.http.get("/voices/Anna").status_code == 404


def test_a_wav_file_holds_floats_if_asked(server):
    format = {"container": "wav", "encoding": "pcm_f32le", "sample_rate": 44100}
    reply = server.http.post("/tts/bytes", json={"transcript": "...", "output_format": format})
    assert (reply.headers["content-type"], len(reply.content)) == ("audio/wav", 44 + 44100)
    assert read_recording(reply.content, max_seconds=1).seconds == 0.25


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
    assert TagFilter().remove(TAGGED, last=True).split() == "Is 1 < 2? A B 1, no.".split()  # noqa: SIM905
    for _ in range(300):
        tags, cuts = TagFilter(), sorted(chance.sample(range(len(TAGGED)), 12))
        fragments = [TAGGED[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        said = "".join(tags.remove(f, last=False) for f in fragments) + tags.remove("", last=True)
        assert said.replace(" ", "") == "Is1<2?AB1,no."


def test_a_spelled_word_is_timed_once_even_across_pieces():
    tags = TagFilter()
    said = tags.remove("<spell>xy</spell> z", last=True)
    x, y, z = (TimedWord(c, 0, 1, said.index(c), said.index(c) + 1) for c in "XYz")
    assert [word.text for word in tags.as_written([x]) + tags.as_written([y, z])] == ["xy", "z"]


def test_the_example_runs(server, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "stream_to_server.py"
    arguments = [example, f"ws://127.0.0.1:{server.port}", tmp_path / "reply.wav"]
    assert " 7:30.\n" in subprocess.check_output([sys.executable, *arguments], text=True)
    assert read_recording(tmp_path / "reply.wav", max_seconds=30).seconds > 2
