"""A five-minute reply on every protocol: to listeners at playing speed, and to ones that stall.

python -m benchmarks.slow_readers
"""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.server.listeners import PROTOCOLS, listening
from tests.server.servers import command, wait_until

TEXT = "The rain fell on the roof all night, and the river rose. [pause 12s] " * 20
EVERY = [*PROTOCOLS, "mp3"]


def play(server, protocol):
    """The sockets' client keeps its usual queue, and its own ping every 20 s."""
    with listening(server, protocol, TEXT, max_queue=16) as reply:
        began, played = time.monotonic(), 0
        for seconds in reply:
            played += seconds
            time.sleep(max(began + played - time.monotonic(), 0))
    return round(played)


def stall(server, log):
    def megabytes():
        return round(server.metric("process_resident_memory_bytes") / 1e6)

    before = megabytes()
    with ExitStack() as stack:
        for protocol in EVERY:
            stack.enter_context(listening(server, protocol, TEXT, ping_interval=None))
        began, during = time.monotonic(), megabytes()
        wait_until(lambda: log.read_text().count("read nothing") == len(EVERY), 200)
        gone_s = round(time.monotonic() - began)
        wait_until(lambda: not server.health()["active"])
        time.sleep(3)
        return {"all_gone_after_s": gone_s, "mb": [before, during, megabytes()]}


def main():
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(EVERY)) as pool:
        log = Path(folder) / "log"
        flags = "--max-requests", "8", "--seed", "1", "--threads", "1", "--wyoming", "0"
        with command(log, *flags, seconds=200) as server:
            played = dict(zip(EVERY, pool.map(partial(play, server), EVERY), strict=True))
            print(json.dumps({"played_s": played}), flush=True)
            print(json.dumps(stall(server, log)))


if __name__ == "__main__":
    main()
