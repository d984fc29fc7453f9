"""The standard streams, whatever state they are in, and notices on standard error."""

import io
import logging
import os
import sys
from pathlib import Path

import click


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        erase = "\x1b[K" if sys.stderr.isatty() else ""  # A progress bar may be on this line.
        click.echo(f"{erase}sonant: {self.format(record)}", err=True)


def set_up_console() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    # Windows would write a file or a pipe in its legacy code page, which lacks most scripts.
    if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING"):
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    # A character that the locale lacks should not end a command that has done its work.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("sonant").addHandler(_Notices())


def drop_unwritten_output() -> None:
    """Python would otherwise report the same failure again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
