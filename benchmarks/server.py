"""What the server costs beside the engine alone, on random weights at a published size.

python benchmarks/server.py first-audio
python benchmarks/server.py listeners --streams 10 -m pocket-tts:french -m pocket-tts
python benchmarks/server.py overload
python benchmarks/server.py throughput --device cuda --streams 256 --clients 4 --workers 8

`listeners` and `overload` share their requests among the models. Other flags go to `sonant serve`.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sonant.diagnostics.remote import Remote, measure_server
from sonant.diagnostics.speed import TEXT
from sonant.engine.loading import open_engine, warm_up
from sonant.models.registry import load_random

MEAN_REQUEST_S = 7.5


def sonant(arguments, *words):
    """The command line, with Python's thread switch interval set first."""
    switch = f"import sys; sys.setswitchinterval({arguments.switch_ms / 1e3})"
    models = [word for model in arguments.models for word in ("-m", model)]
    model = [*models, "--device", arguments.device, "--random-weights"]
    return [sys.executable, "-c", f"{switch}; import sonant.cli as c; c.main()", *words, *model]


@contextmanager
def server(arguments, *flags):
    with tempfile.NamedTemporaryFile() as log:
        words = "serve", "--port", "0", *flags, *arguments.flags
        process = subprocess.Popen(sonant(arguments, *words), stderr=log)
        try:
            while not (found := re.search(r"serving .*?(http://\S+),", Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.1)
            yield found[1]
        finally:
            process.terminate()
            process.wait()


def metric(url, name):
    with urllib.request.urlopen(f"{url}/metrics") as reply:
        return sum(map(float, re.findall(rf"^{name} (\S+)", reply.read().decode(), re.MULTILINE)))


def first_audio(arguments):
    """The two take turns, so that both meet the same noise."""

    async def alternate(engine, remote):
        direct, served = [], []
        for _ in range(40):
            for times, chunks in (
                (direct, partial(engine.astream, TEXT, max_frames=4)),
                (served, partial(remote.speak, TEXT, 4)),
            ):
                await asyncio.sleep(0.05)
                asked_at = time.monotonic()
                times.append(min([time.monotonic() - asked_at async for _ in chunks()]))
        remote.close()
        return 1e3 * statistics.median(direct), 1e3 * statistics.median(served)

    find = partial(load_random, arguments.models[-1], {})
    with server(arguments) as url, open_engine(find, arguments.device) as engine:
        warm_up(engine)
        direct, served = asyncio.run(alternate(engine, Remote(url, None, {"voice": "alloy"})))
    return {"in_process_ms": direct, "http_ms": served, "added_ms": served - direct}


class InTurns(Remote):
    """Names each model in turn. Making one loads them all."""

    def __init__(self, url, models):
        super().__init__(url, None, {})
        self._models = itertools.cycle(models)
        for model in models:
            body = json.dumps({"input": "Hello.", "model": model, "max_frames": 1}).encode()
            urllib.request.urlopen(f"{url}/v1/audio/speech", body).read()

    def _exchange(self, fields, reply):
        return super()._exchange({**fields, "model": next(self._models)}, reply)


def listeners(arguments):
    with server(arguments) as url:
        remote, streams = InTurns(url, arguments.models), arguments.streams
        report = measure_server(remote, arguments.seconds, rate=None, streams=streams, listen=True)
        return {"seats": metric(url, "sonant_seats"), **report}


def overload(arguments):
    """Capacity is what the server delivers when it is always full."""
    with server(arguments) as url:
        seats = int(metric(url, "sonant_seats"))
        full = measure_server(InTurns(url, arguments.models), 3, rate=None, streams=seats)
        rate, memory, over = 3 * full["audio_s_per_s"] / MEAN_REQUEST_S, [], threading.Event()

        def watch():
            while not over.wait(arguments.seconds / 8):
                memory.append(round(metric(url, "process_resident_memory_bytes") / 1e6))

        remote = InTurns(url, arguments.models)
        threading.Thread(target=watch).start()
        try:
            report = measure_server(remote, arguments.seconds, rate=rate)
        finally:
            over.set()
        seating = {"seats_before": seats, "seats_after": metric(url, "sonant_seats")}
    return {"capacity": full["audio_s_per_s"], "rate": rate, **seating, **report, "mb": memory}


def _client(url, streams, seconds):
    began = time.monotonic()
    report = measure_server(Remote(url, None, {}), seconds, rate=None, streams=streams)
    return began, time.monotonic(), report


def _cpu_seconds(url):
    """Of all the front ends, and of the engine's process."""
    return [metric(url, f"{prefix}process_cpu_seconds_total") for prefix in ("", "sonant_engine_")]


def throughput(arguments):
    streams, seconds, clients = arguments.streams, arguments.seconds, arguments.clients
    load = ["bench", "--json", "--streams", str(streams), "--seconds", str(seconds)]
    direct = json.loads(subprocess.check_output(sonant(arguments, *load)))
    with server(arguments, "--max-requests", str(streams)) as url:
        before = _cpu_seconds(url)
        with multiprocessing.Pool(clients) as pool:
            runs = pool.starmap(_client, [(url, streams // clients, seconds)] * clients)
        front, core = (after - b for after, b in zip(_cpu_seconds(url), before, strict=True))
    began, ended, reports = zip(*runs, strict=True)
    wall_s = max(ended) - min(began)
    served = sum(report["audio_s"] for report in reports) / wall_s
    return {
        "device": direct["device"],
        "in_process_audio_s_per_s": direct["audio_s_per_s"],
        "http_audio_s_per_s": served,
        "share_kept": served / direct["audio_s_per_s"],
        "front_end_cores": front / wall_s,
        "engine_process_cores": core / wall_s,
        "in_process_underruns": direct.get("underruns"),
        **{key: sum(r[key] for r in reports) for key in ("underruns", "refused", "failed")},
        "first_byte_ms": reports[0]["first_byte_ms"],
    }


def main():
    cases = {
        c.__name__.replace("_", "-"): c for c in (first_audio, listeners, overload, throughput)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("-m", "--model", action="append", dest="models")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--streams", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--clients", type=int, default=1, help="processes that share the streams")
    parser.add_argument("--switch-ms", type=float, default=1e3 * sys.getswitchinterval())
    arguments, arguments.flags = parser.parse_known_args()
    arguments.models = arguments.models or ["pocket-tts"]
    print(json.dumps(cases[arguments.case](arguments)))


if __name__ == "__main__":
    main()
