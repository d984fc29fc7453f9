"""Shows on standard error how far a stage has come: a bar on a terminal, and else a few lines."""

import shutil
import sys
from time import monotonic
from typing import Self

import click

_BAR_WIDTH = 30
_LOG_EVERY_S = 30.0
_FIRST_ESTIMATE_S = 3.0  # Takes finish in bursts, so an earlier estimate would be wild.


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


class Progress:
    def __init__(self) -> None:
        self._stage, self._total, self._done, self._inherited = "", 1.0, 0.0, 0.0
        self._began = self._logged = monotonic()
        self._on_terminal = sys.stderr.isatty()
        self._shown = ""

    def __enter__(self) -> Self:
        self._draw("Reading")
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def begin(self, stage: str, total: float, done: float = 0.0) -> None:
        """`done` was an earlier run's work, which says nothing about this run's pace."""
        self._stage, self._total = stage, total or 1.0
        self._done = self._inherited = done
        self._began = monotonic()
        self.advance(0)

    def advance(self, amount: float) -> None:
        self._done += amount
        now = monotonic()
        if self._on_terminal:
            filled = "#" * min(round(_BAR_WIDTH * self._done / self._total), _BAR_WIDTH)
            self._draw(f"[{filled:-<{_BAR_WIDTH}}] {self._status(now)}")
        elif now - self._logged >= _LOG_EVERY_S:
            self._logged = now
            click.echo(self._status(now), err=True)

    def _draw(self, line: str) -> None:
        """The cursor is left at the line's start, so that a notice can take the line over."""
        if self._on_terminal and line != self._shown:
            self._shown, room = line, shutil.get_terminal_size().columns - 1
            click.echo(f"\r\x1b[K{line[-room:]}\r", nl=False, err=True)

    def _status(self, now: float) -> str:
        status = f"{self._stage} {self._done / self._total:.0%}"
        elapsed_s, made = now - self._began, self._done - self._inherited
        if not made or elapsed_s < _FIRST_ESTIMATE_S:
            return status
        return f"{status}, {clock(max(self._total - self._done, 0) * elapsed_s / made)} left"
