"""Speaks through ElevenLabs' and Cartesia's own packages. Arguments: URL, key, texts, output."""

import asyncio
import base64
import json
import os
import ssl
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import trustme
from cartesia import Cartesia
from elevenlabs.client import ElevenLabs

CLIP = (Path(__file__).parents[2] / "data" / "john.wav").read_bytes()


def heard(data, rate=None, words=()):
    """Without a rate, `data` is a file."""
    return {"pcm": base64.b64encode(data).decode(), "rate": rate, "words": words, "errors": []}


def through_elevenlabs(url, key, texts):
    client = ElevenLabs(api_key=key, base_url=url)
    speech, pcm = client.text_to_speech, {"output_format": "pcm_16000"}
    voice = client.voices.ivc.create(name="Eleven", files=[CLIP]).voice_id
    assert voice in [each.voice_id for each in client.voices.get_all().voices]
    assert client.voices.search(search="elev").voices[0].name == client.voices.get(voice).name
    assert client.voices.delete(voice).status == "ok"
    assert [model.model_id for model in client.models.list()] == ["tiny"]

    mp3 = speech.convert(
        "JBFqnCBsd6RMkjVDRZzb", text=texts["elevenlabs-file"], model_id="eleven_v3"
    )
    yield "elevenlabs-file", heard(b"".join(mp3))
    whole = speech.convert_with_timestamps("john", text=texts["elevenlabs-timed"], **pcm)
    words = "".join(whole.alignment.characters).split()
    yield "elevenlabs-timed", heard(base64.b64decode(whole.audio_base_64), 16000, words)
    lines = list(speech.stream_with_timestamps("lj", text=texts["elevenlabs-lines"], **pcm))
    audio = b"".join(base64.b64decode(line.audio_base_64) for line in lines)
    words = "".join(c for line in lines if line.alignment for c in line.alignment.characters)
    yield "elevenlabs-lines", heard(audio, 16000, words.split())
    tokens = (f"{word} " for word in texts["elevenlabs-socket"].split())
    yield "elevenlabs-socket", heard(b"".join(speech.convert_realtime("lj", text=tokens)))


def through_cartesia(url, key, texts):
    client = Cartesia(api_key=key, base_url=url, websocket_base_url=url.replace("http", "ws"))
    voice = client.voices.clone(clip=CLIP, name="Sonic", language="en").id
    assert [each.id for each in client.voices.list(limit=1, is_owner=False)] == ["john", "lj"]
    assert client.voices.get(voice).is_owner
    client.voices.delete(voice)

    common = {"model_id": "sonic-3", "voice": {"mode": "id", "id": "john"}}
    wav = {"container": "wav", "encoding": "pcm_f32le", "sample_rate": 44100}
    file = client.tts.generate(transcript=texts["cartesia-file"], output_format=wav, **common)
    yield "cartesia-file", heard(file.read())
    raw = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 16000}
    common |= {"output_format": raw, "add_timestamps": True}
    events = client.tts.generate_sse(transcript=texts["cartesia-events"], **common)
    yield "cartesia-events", gathered(events)
    with client.tts.websocket_connect() as connection:
        context = connection.context(**common)
        for word in texts["cartesia-socket"].split():
            context.push(f"{word} ")
        context.no_more_inputs()
        yield "cartesia-socket", gathered(context.receive())


def gathered(events):
    events = list(events)
    audio = b"".join(event.audio for event in events if event.type == "chunk")
    words = [w for e in events if e.type == "timestamps" for w in e.word_timestamps.words]
    return heard(audio, 16000, words)


async def tls_proxy(url):
    """ElevenLabs' package opens its socket only over TLS."""

    async def copy(reader, writer):
        with closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        source, sink = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        await asyncio.gather(copy(reader, sink), copy(source, writer), return_exceptions=True)

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    # The package reads and writes in two threads, and a session ticket can stall its handshake.
    context.num_tickets = 0
    authority.cert_pem.write_to_path("authority.pem")
    os.environ["SSL_CERT_FILE"] = "authority.pem"
    server = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
    return f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def main(url, key, texts, output):
    texts = json.loads(texts)
    results = await asyncio.to_thread(dict, through_elevenlabs(await tls_proxy(url), key, texts))
    Path(output).write_text(json.dumps(results | dict(through_cartesia(url, key, texts))))


asyncio.run(main(*sys.argv[1:]))
