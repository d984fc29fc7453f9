"""Shows on standard error how far a stage has come: a bar on a terminal, and else a few lines."""

import sys
from time import monotonic
from typing import Self

import click

_LOG_EVERY_S = 30.0
_FIRST_ESTIMATE_S = 3.0  # Takes finish in bursts, so an earlier estimate would be wild.


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


class Progress:
    def __init__(self) -> None:
        self._stage, self._total, self._done, self._inherited = "", 1.0, 0.0, 0.0
        self._began = self._logged = monotonic()
        self._bar = None
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TextColumn("{task.description}"),
                console=console.Console(stderr=True),
                transient=True,
                refresh_per_second=2,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("Reading", total=None)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def begin(self, stage: str, total: float, done: float = 0.0) -> None:
        """`done` was an earlier run's work, which says nothing about this run's pace."""
        self._stage, self._total = stage, total or 1.0
        self._done = self._inherited = done
        self._began = monotonic()
        self.advance(0)

    def advance(self, amount: float) -> None:
        self._done += amount
        now = monotonic()
        if self._bar:
            status = self._status(now)
            self._bar.update(
                self._task, total=self._total, completed=self._done, description=status
            )
        elif now - self._logged >= _LOG_EVERY_S:
            self._logged = now
            click.echo(self._status(now), err=True)

    def _status(self, now: float) -> str:
        status = f"{self._stage} {self._done / self._total:.0%}"
        elapsed_s, made = now - self._began, self._done - self._inherited
        if not made or elapsed_s < _FIRST_ESTIMATE_S:
            return status
        return f"{status}, {clock(max(self._total - self._done, 0) * elapsed_s / made)} left"
