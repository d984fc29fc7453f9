"""Shows on standard error how far a stage has come: a bar on a terminal, and else a few lines."""

import logging
import shutil
import sys
from typing import Self

import click
from tqdm import tqdm

_LOG_EVERY_S = 30.0
_log = logging.getLogger("sonant")


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


class _Lines:
    """Turns each redrawing of the bar into a line of a log."""

    def write(self, text: str) -> None:
        if text.strip():
            click.echo(text.strip(), err=True)

    def flush(self) -> None:
        pass


class Progress:
    def __init__(self) -> None:
        self._bar = tqdm(disable=True)

    def __enter__(self) -> Self:
        _log.addFilter(self._make_room)
        return self

    def __exit__(self, *_: object) -> None:
        _log.removeFilter(self._make_room)
        self._bar.close()

    def _make_room(self, _: logging.LogRecord) -> bool:
        self._bar.clear()
        return True

    def begin(self, stage: str, total: float, done: float = 0.0) -> None:
        """`done` was an earlier run's work, which says nothing about this run's pace."""
        self._bar.close()
        on_terminal, size = sys.stderr.isatty(), shutil.get_terminal_size()
        self._bar = tqdm(
            desc=stage,
            total=total * 1.000001 or 1,  # Sums of floats may overshoot.
            initial=done,
            bar_format="{desc} {percentage:.0f}%" + " |{bar}|" * on_terminal + " {remaining} left",
            file=sys.stderr if on_terminal else _Lines(),
            delay=0 if on_terminal else _LOG_EVERY_S,
            mininterval=0.1 if on_terminal else _LOG_EVERY_S,
            maxinterval=_LOG_EVERY_S,
            miniters=0,
            smoothing=0,  # Takes finish in bursts, so only the average pace means anything.
            ncols=size.columns - 1,
            nrows=size.lines,
            leave=False,
        )

    def advance(self, amount: float) -> None:
        self._bar.update(amount)
