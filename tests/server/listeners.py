"""A listener for each protocol, which reads no faster than it is asked to."""

import base64
import http.client
import json
from contextlib import closing, contextmanager

PATIENCE_S = 200  # A whole reply starts only when all of it has been made.
BYTES_A_SECOND = 48000
SOCKETS = {  # the path, the messages for a text, the field with audio, and what marks the end
    "cartesia": ("/tts/websocket", lambda text: [{"transcript": text}], "data", '"done":true'),
    "elevenlabs": (
        "/v1/text-to-speech/lj/stream-input?output_format=pcm_24000",
        lambda text: [{"text": text}, {"text": ""}],
        "audio",
        '"isFinal":true',
    ),
    "maya": (
        "/v1/tts/stream",
        lambda text: [{"type": "speak", "context_id": "a", "text": text}],
        "audio",
        '"type":"end"',
    ),
    "realtime": (
        "/v1/realtime",
        lambda text: [
            {"type": "response.create", "response": {"input": [{"content": [{"text": text}]}]}}
        ],
        "delta",
        '"type":"response.done"',
    ),
}
PROTOCOLS = ["http", "whole", "wyoming", *SOCKETS]


@contextmanager
def listening(server, protocol, text, **options):
    """Gives an iterator of the seconds of audio in each read, which raises if it is cut short."""
    if protocol in SOCKETS:
        path, messages, field, end = SOCKETS[protocol]
        with server.socket(path, close_timeout=0, **{"max_queue": 1} | options) as socket:
            for message in messages(text):
                socket.send(**message)
            yield _from_socket(socket.connection, field, end)
    elif protocol == "wyoming":
        with server.wyoming() as peer:
            peer.send("synthesize", text=text)
            yield _from_wyoming(peer)
    else:
        format, rate = ("mp3", 8000) if protocol == "mp3" else ("pcm", BYTES_A_SECOND)
        body = {"input": text, "response_format": format, "stream": protocol != "whole"}
        address = "127.0.0.1", server.port
        with closing(http.client.HTTPConnection(*address, timeout=PATIENCE_S)) as connection:
            connection.request("POST", "/v1/audio/speech", json.dumps(body))
            yield _from_http(connection.getresponse(), rate)


def _from_socket(connection, field, end):
    while end not in (message := connection.recv(PATIENCE_S)):
        yield len(base64.b64decode(json.loads(message).get(field) or "")) / BYTES_A_SECOND


def _from_wyoming(peer):
    while (event := peer.next())[0] != "audio-stop":
        yield len(event[2]) / BYTES_A_SECOND


def _from_http(reply, rate):
    while data := reply.read(rate // 4):
        yield len(data) / rate
    if reply.length:
        raise http.client.IncompleteRead(b"")
