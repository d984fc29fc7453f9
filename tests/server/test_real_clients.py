"""The real client packages against `sonant serve`, with Whisper listening."""

import asyncio
import base64
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sonant.audio.recordings import read_recording
from sonant.audio.resample import resample
from sonant.server.speaking import Speaking
from tests.server.servers import CLIP, command, floats, serving
from tests.support import whisper

pytestmark = pytest.mark.accept
KEY = "secret"
SCRIPTS = Path(__file__).parent / "clients"
FRAMEWORKS = Path(__file__).parents[2] / ".venv-clients" / "bin" / "python"
OFFLINE = os.environ | {"HF_HUB_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}
# Whisper hears many clips in one window, so each client has words that no other says.
TEXTS = {
    "openai-mp3": "The morning train was late.",
    "openai-opus": "My brother plays the piano.",
    "openai-aac": "Please open the kitchen window.",
    "openai-flac": "The children found a garden.",
    "openai-wav": "Summer brings warm weather.",
    "openai-pcm": "Her father reads every letter.",
    "openai-realtime": "Nobody knows the answer.",
    "pipecat-http": "The doctor will call tomorrow.",
    "pipecat-realtime": "Dinner is ready. Come inside now.",
    "pipecat-cartesia": "Good evening. That costs $20, thank you.",
    "livekit-events": "We walked along the river.",
    "livekit-chunks": "The teacher tells a story.",
    "livekit-bytes": "Bring some coffee and sugar.",
    "livekit-socket": "The mountain looks beautiful today. It took 40 minutes.",
    "livekit-eleven": "Seven horses crossed the field.",
    "livekit-eleven-socket": "Nothing else happened during the night. Everyone went home.",
    "pipecat-eleven": "Take another look. Something has changed.",
    "pipecat-eleven-socket": "Your order arrives on Friday. Call us for help.",
    "elevenlabs-file": "Winter came early this year.",
    "elevenlabs-timed": "His sister works in London.",
    "elevenlabs-lines": "Fresh bread smells wonderful.",
    "elevenlabs-socket": "The president gave a long speech.",
    "cartesia-file": "Our office closes at noon.",
    "cartesia-events": "Several birds were singing.",
    "cartesia-socket": "They built a small wooden house.",
    "wyoming-whole": "The front door is locked.",
    "wyoming-stream": "Turn the music down. People are sleeping.",
}
TIMED = [
    "pipecat-cartesia",
    "pipecat-eleven",
    "pipecat-eleven-socket",
    "livekit-socket",
    "livekit-eleven-socket",
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    flags = "--api-key", KEY, "--wyoming", "0", "--seed", "1", "--max-requests", "16"
    with command(tmp_path_factory.mktemp("serve") / "log", *flags) as server:
        yield server


@pytest.fixture(scope="module")
def openai(served):
    import openai

    with openai.OpenAI(api_key=KEY, base_url=f"{served.url}/v1", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def frameworks(served, tmp_path_factory):
    assert FRAMEWORKS.exists(), "run `make .venv-clients`"
    folder = tmp_path_factory.mktemp("frameworks")
    runs = {
        name: subprocess.Popen(
            [FRAMEWORKS, SCRIPTS / f"with_{name}.py", served.url, KEY, json.dumps(TEXTS), name],
            cwd=folder,
            env=OFFLINE,
        )
        for name in ("pipecat", "livekit", "sdks")
    }
    try:
        assert [run.wait(180) for run in runs.values()] == [0] * len(runs)
    finally:
        for run in runs.values():
            run.kill()
    return {k: v for name in runs for k, v in json.loads((folder / name).read_text()).items()}


def through_openai(client):
    for format in ("mp3", "opus", "aac", "flac", "wav", "pcm"):
        data = client.audio.speech.create(
            model="tts-1", voice="alloy", input=TEXTS[f"openai-{format}"], response_format=format
        ).content
        clip = read_recording((floats(data), 24000) if format == "pcm" else data, max_seconds=30)
        yield f"openai-{format}", resample(clip.audio, clip.rate, 24000)
    sockets = client.with_options(websocket_base_url=str(client.base_url).replace("http", "ws"))
    with sockets.realtime.connect(model="gpt-realtime") as connection:
        content = [{"type": "input_text", "text": TEXTS["openai-realtime"]}]
        connection.conversation.item.create(item={"role": "user", "content": content})
        connection.response.create()
        pcm = b""
        while (event := connection.recv()).type != "response.done":
            pcm += base64.b64decode(getattr(event, "delta", ""))
        assert event.response.status == "completed"
    yield "openai-realtime", floats(pcm)


async def through_wyoming(port):
    from wyoming import tts
    from wyoming.audio import AudioChunk
    from wyoming.client import AsyncTcpClient
    from wyoming.info import Describe, Info

    async def ask(events, last):
        for event in events:
            await client.write_event(event.event())
        pcm = b""
        while (event := await client.read_event()).type != last:
            pcm += AudioChunk.from_event(event).audio if AudioChunk.is_type(event.type) else b""
        return floats(pcm)

    async with asyncio.timeout(60), AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Describe().event())
        (program,) = Info.from_event(await client.read_event()).tts
        assert program.supports_synthesize_streaming
        voice, text = tts.SynthesizeVoice(program.voices[-1].name), TEXTS["wyoming-stream"]
        chunks = [tts.SynthesizeChunk(f"{word} ") for word in text.split()]
        stream = [tts.SynthesizeStart(voice), *chunks, tts.Synthesize(text), tts.SynthesizeStop()]
        return {
            "wyoming-whole": await ask([tts.Synthesize(TEXTS["wyoming-whole"])], "audio-stop"),
            "wyoming-stream": await ask(stream, "synthesize-stopped"),
        }


@pytest.fixture(scope="module")
def heard(served, openai, frameworks):
    clips = dict(through_openai(openai)) | asyncio.run(through_wyoming(served.wyoming_port))
    for name, result in frameworks.items():
        data, rate = base64.b64decode(result["pcm"]), result["rate"]
        clip = read_recording((floats(data), rate) if rate else data, max_seconds=30)
        clips[name] = resample(clip.audio, clip.rate, 24000)
    return whisper.words(whisper.transcribe_together([clips[name] for name in TEXTS]))


@pytest.mark.parametrize("client", TEXTS)
def test_each_client_is_heard_once(heard, client):
    others = whisper.words(" ".join(text for name, text in TEXTS.items() if name != client))
    own = [word for word in whisper.words(TEXTS[client]) if word not in others]
    assert sum(heard.count(word) != 1 for word in own) <= 1, " ".join(heard)


def test_frameworks_get_the_words_as_written_and_no_error(frameworks):
    assert not [error for result in frameworks.values() for error in result["errors"]]
    for name in [
        *TIMED,
        "elevenlabs-timed",
        "elevenlabs-lines",
        "cartesia-events",
        "cartesia-socket",
    ]:
        assert " ".join(frameworks[name]["words"]).split() == TEXTS[name].split()


@pytest.mark.parametrize("client", TIMED)
def test_frameworks_place_the_words_across_their_audio(frameworks, client):
    result = frameworks[client]
    seconds = len(base64.b64decode(result["pcm"])) / 2 / result["rate"]
    assert result["starts"] == sorted(result["starts"])
    assert seconds - 1.5 < result["starts"][-1] < seconds


def test_pipecats_history_ends_where_a_real_time_model_was_interrupted(monkeypatch, tmp_path):
    async def in_real_time(speaking, *arguments, chunks=Speaking.chunks):
        began = time.monotonic()
        async for chunk in chunks(speaking, *arguments):
            yield chunk
            await asyncio.sleep(began + speaking.audio_s / 1.1 - time.monotonic())

    text = (
        "The [old road](https://a.example/b) runs past the mill and the long stone wall to the sea."
    )
    with serving(defaults={"seed": 1, "chunk_frames": 1}) as server:
        body = {"transcript": text, "voice": "john", "add_timestamps": True}
        events = re.findall(
            r'"word_timestamps":({.*?})', server.http.post("/tts/sse", json=body).text
        )
        starts = [start for event in events for start in json.loads(event)["start"]]
        monkeypatch.setattr(Speaking, "chunks", in_real_time)
        script = SCRIPTS / "with_pipecat_interrupted.py"
        line = [FRAMEWORKS, script, server.url, text, "2.5", tmp_path / "histories"]
        subprocess.run(line, env=OFFLINE, check=True, timeout=180)
    begun = sum(start < 2.5 for start in starts)
    assert 3 < begun < len(starts) - 2
    for history in json.loads((tmp_path / "histories").read_text()).values():
        assert text.startswith(history) and abs(len(history.split()) - begun) <= 1


def test_the_openai_package_manages_voices_and_understands_errors(openai):
    from openai import AuthenticationError, BadRequestError

    def speak(client, voice):
        return client.audio.speech.create(model="tts-1", voice=voice, input="Hi.").content

    voice = openai.audio.voices.create(name="Anna", audio_sample=("a.wav", CLIP), consent="none")
    assert speak(openai, {"id": voice.id})
    openai.delete(f"/audio/voices/{voice.id}", cast_to=object)
    assert [model.id for model in openai.models.list()] == [openai.models.retrieve("tiny").id]
    with pytest.raises(BadRequestError) as refused:
        speak(openai, voice.id)
    assert refused.value.param == "voice"
    assert refused.value.request_id
    with pytest.raises(AuthenticationError):
        speak(openai.with_options(api_key="wrong"), "alloy")


def test_schemathesis_finds_no_server_error(served, tmp_path):
    line = [Path(sys.executable).with_name("schemathesis"), "run", f"{served.url}/openapi.json"]
    line += ["--checks", "not_a_server_error", "--header", f"X-API-Key: {KEY}", "--seed", "1"]
    line += ["--phases", "coverage,fuzzing", "--max-examples", "25", "--request-timeout", "60"]
    ran = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stdout[-4000:] + ran.stderr
    assert served.metric('sonant_requests_total{route="/tts/bytes",status="200"}') > 10
