"""Servers on ports of their own, and small clients for them."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
from websockets.sync.client import connect

from sonant.engine.loading import open_engine
from sonant.models import registry
from sonant.server.ports import listen
from sonant.server.running import Server
from sonant.server.service import Service
from sonant.server.settings import ModelSpec, Settings
from tests.support.scripted import is_idle

CLIP = (Path(__file__).parents[1] / "data" / "john.wav").read_bytes()
SHORT = "Hello there."
LONG = "The rain fell on the roof all night, and the river rose. " * 100
PATIENCE_S = 30


def open_tiny():
    return open_engine(lambda: registry.load_model("tiny", {}), "cpu", threads=1)


def wait_until(condition, seconds=PATIENCE_S):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, "it never happened"
        time.sleep(0.01)
    return result


def floats(pcm):
    return np.frombuffer(pcm, "<i2") / np.float32(32768)


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def send(self, **message):
        self.connection.send(json.dumps(message))

    def next(self):
        message = self.connection.recv(PATIENCE_S)
        return json.loads(message) if isinstance(message, str) else message

    def until(self, *kinds):
        """Every message up to and including the first of one of these types."""
        messages = [self.next()]
        while isinstance(messages[-1], bytes) or messages[-1]["type"] not in kinds:
            messages.append(self.next())
        return messages


class Wyoming:
    def __init__(self, file):
        self.file = file

    def send(self, kind, payload=b"", **data):
        header = {"type": kind, "data": data, "payload_length": len(payload)}
        self.write(json.dumps(header).encode() + b"\n" + payload)

    def write(self, data):
        self.file.write(data)
        self.file.flush()

    def next(self):
        header = json.loads(self.file.readline())
        data = json.loads(self.file.read(header["data_length"]))
        return header["type"], data, self.file.read(header["payload_length"])

    def until(self, kind):
        """The types of the events, without repeats, and their audio."""
        events = [self.next()]
        while events[-1][0] != kind:
            events.append(self.next())
        return list(dict.fromkeys(event[0] for event in events)), b"".join(e[2] for e in events)


class Client:
    def __init__(self, port, wyoming_port=None):
        self.port, self.wyoming_port, self.url = port, wyoming_port, f"http://127.0.0.1:{port}"
        self.http = httpx2.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False)

    def speak(self, text=SHORT, headers=None, **fields):
        body = {"input": text, "response_format": "pcm", **fields}
        return self.http.post("/v1/audio/speech", json=body, headers=headers)

    def stream(self, text=LONG, **fields):
        body = {"input": text, "response_format": "pcm", **fields}
        return self.http.stream("POST", "/v1/audio/speech", json=body)

    def add_voice(self, name, clip=CLIP, **fields):
        form, files = {"name": name, **fields}, {"audio_sample": ("clip.wav", clip)}
        return self.http.post("/v1/audio/voices", data=form, files=files)

    @contextmanager
    def socket(self, path, **options):
        url = f"ws://127.0.0.1:{self.port}{path}"
        with connect(url, proxy=None, max_size=None, **{"max_queue": None} | options) as connection:
            yield Socket(connection)

    @contextmanager
    def wyoming(self):
        address = "127.0.0.1", self.wyoming_port
        with socket.create_connection(address, PATIENCE_S) as tcp, tcp.makefile("rwb") as file:
            yield Wyoming(file)

    @contextmanager
    def busy(self):
        """Has one stream admitted, which cannot finish because nobody reads it."""
        with self.stream("[pause 30s] " * 100) as reply:
            assert reply.is_success
            yield reply

    def is_idle(self):
        """For a server in this process: nothing is admitted, and its engines hold nothing."""
        engines = [found for found, _ in list(self.service._engines.values())]
        local = [engine for engine in engines if not isinstance(engine, str)]
        return not self.service.leases and not self.service.host.keys() and all(map(is_idle, local))

    def health(self):
        return self.http.get("/health").json()

    def metric(self, sample):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{sample} "))


@contextmanager
def serving(opener=open_tiny, *, wait=True, defaults=None, settings=None, **chosen):
    """In this process, so that a test can reach `service`."""
    usual = {"max_requests": 8, "models": [ModelSpec(opener, defaults=defaults or {})]}
    service = Service(settings or Settings(**usual | chosen))
    with listen("127.0.0.1", 0) as web, listen("127.0.0.1", 0) as wyoming:
        client = Client(web.getsockname()[1], wyoming.getsockname()[1])
        server, client.service = Server(service, wyoming, partial(asyncio.sleep, 0)), service
        thread = threading.Thread(target=server.run, args=([web],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: service.status == "ready" if wait else server.started)
            yield client
        finally:
            client.http.close()
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def command(log, *arguments, environment=None, seconds=PATIENCE_S):
    """`sonant serve` as users run it. Its standard error goes to the file `log`."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "sonant", "serve", "-m", "tiny", "--port", "0", *arguments],
            stderr=output,
            env=os.environ | (environment or {}),
        )

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(r"serving .*", log.read_text())

    try:
        line = wait_until(announced, seconds)[0]
        client = Client(*map(int, re.findall(r"127\.0\.0\.1:(\d+)", line)))
        client.process = process
        with client.http:
            yield client
    finally:
        process.terminate()
        try:
            process.wait(seconds)
        finally:
            process.kill()
