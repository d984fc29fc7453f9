"""Servers on the narrow LFM checkpoints, and a caller's side of a Realtime conversation."""

import base64
from contextlib import contextmanager
from functools import partial

import numpy as np

import sonant
from sonant.audio.samples import to_int16
from tests.server.servers import serving

RATE = 24000


def serving_lfm(folder, **settings):
    load = partial(sonant.load, folder, device="cpu", threads=1, kv_memory_mb=64, precision="fp32")
    return serving(load, defaults={"seed": 1}, **settings)


def as_base64(data):
    return base64.b64encode(data).decode()


def pcm(audio, before_s=0.5, after_s=0.8):
    return to_int16(np.pad(audio, (int(before_s * RATE), int(after_s * RATE)))).tobytes()


def of(events, kind):
    return [event for event in events if event["type"].endswith(kind)]


def heard(events):
    return b"".join(base64.b64decode(event["delta"]) for event in of(events, "output_audio.delta"))


class Caller:
    def __init__(self, socket):
        self.send, self.next, self.until = socket.send, socket.next, socket.until

    def ask(self, answer, **event):
        self.send(**event)
        return self.until(answer, "error")[-1]

    def update(self, **session):
        return self.ask("session.updated", type="session.update", session=session)

    def hear_with(self, **settings):
        return self.update(audio={"input": settings})

    def speak(self, data, size=4801):
        for start in range(0, len(data), size):
            self.send(type="input_audio_buffer.append", audio=as_base64(data[start : start + size]))

    def add(self, text, role="user", previous=None, **fields):
        item = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
        create = {"type": "conversation.item.create", "previous_item_id": previous}
        return self.ask("conversation.item.done", **create, item=item | fields)

    def respond(self, **response):
        self.send(type="response.create", response=response)
        return self.until("response.done", "error")


@contextmanager
def calling(server, query="model=gpt-realtime&intent=conversation", **options):
    with server.socket(f"/v1/realtime?{query}", **options) as socket:
        caller = Caller(socket)
        caller.session = socket.next()["session"]
        yield caller
