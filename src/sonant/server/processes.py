"""Starts the server's other processes, and runs the one that holds the engines' cores."""

import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from sonant.background import in_background
from sonant.channel import Channel
from sonant.engine.api import Engine
from sonant.engine.remote import SharedCore
from sonant.errors import ModelError, SonantError
from sonant.server.errors import as_http_error, log
from sonant.server.loading import Engines, Loaded

_EXIT_S = 5


class Child:
    """Runs the `main` of a module. It has its own session, so that Ctrl+C reaches only us."""

    def __init__(self, module: str, peer: str, argument: str, *sockets: socket.socket) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [each.fileno() for each in (theirs, *sockets)]
            program = f"from {module} import main; main()"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, argument, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        self.channel = Channel(ours, peer)

    def close(self) -> None:
        """Blocks until it has ended, which it does when its channel does."""
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_S)
        self.process.kill()
        self.process.wait()


def join_parent() -> tuple[Channel, list[socket.socket]]:
    """A child's first step. It gives the sockets that `Child` was given."""
    logging.getLogger("sonant").addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("sonant: %(message)s"))
    log.setLevel(logging.INFO)
    link, *sockets = (socket.socket(fileno=int(number)) for number in sys.argv[2:])
    return Channel(link, "the server's main process"), sockets


class _SharedEngines(Engines):
    """Serves each core at a socket, in a folder that only this user can enter."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder, self._listeners = folder, dict[int, socket.socket]()

    def load(self, number: int, source: Callable[[], Engine], full: bool) -> Loaded:
        loaded, path = super().load(number, source, full), f"{self._folder}/{number}"
        self._listeners[number] = listener = socket.create_server(path, family=socket.AF_UNIX)
        in_background(partial(_share, loaded.engine, listener), "sonant-share")
        return loaded._replace(engine=path)

    def unload(self, number: int) -> None:
        if listener := self._listeners.pop(number, None):
            with listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # On Linux, only this wakes `accept`.
        super().unload(number)


def _share(engine: Any, listener: socket.socket) -> None:
    with suppress(OSError, SonantError):
        while True:
            SharedCore(engine, listener.accept()[0])


class EngineProcess(Child):
    """Its channel has the methods of `Engines`. `ended` is called on another thread."""

    def __init__(self, ended: Callable[["EngineProcess"], object]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="sonant-", ignore_cleanup_errors=True)
        super().__init__(__name__, "the engine's process", self._folder.name)
        self.channel.start(lambda *_: None, lambda _: ended(self))

    def close(self) -> None:
        super().close()
        self._folder.cleanup()


def main() -> None:
    channel, ended, engines = join_parent()[0], threading.Event(), _SharedEngines(sys.argv[1])

    def serve(method: str, *arguments: Any) -> Future[Any]:
        return in_background(partial(_run, getattr(engines, method), arguments), "sonant-load")

    channel.start(serve, lambda _: ended.set())
    ended.wait()
    shutil.rmtree(sys.argv[1], ignore_errors=True)  # The parent may have been killed.
    os._exit(0)  # A model may be loading, and nothing here needs saving.


def _run(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # Not every exception can be pickled.
        cause = error if isinstance(error, SonantError) else as_http_error(error)
        raise ModelError(str(cause)) from None
