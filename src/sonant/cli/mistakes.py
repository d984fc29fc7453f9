"""Hints for command lines that are nearly right."""

import difflib
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import click

_log = logging.getLogger("sonant")


class HintingGroup(click.Group):
    """Answers an unknown command with the nearest one, or else with `advice`."""

    synonyms: ClassVar[Mapping[str, str]] = {}
    advice: ClassVar[str]

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            meanings = {**self.synonyms, **dict(zip(names, names, strict=True))}
            close = difflib.get_close_matches(args[0].lower(), meanings, 1)
            hint = f"did you mean {meanings[close[0]]}?" if close else self.advice
            ctx.fail(f"there is no command {args[0]!r:.80}; {hint}")
        return super().resolve_command(ctx, args)


def no_more_arguments(hint: str) -> Callable[[Any], Any]:
    """Refuses further arguments with the flag that was probably left out."""

    def refuse(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> None:
        if given and not context.resilient_parsing:
            context.fail(f"{given[0]!r:.80} was not expected; {hint}")

    return click.argument("extra", nargs=-1, metavar="", expose_value=False, callback=refuse)


def warn_if_file(text: str, hint: str) -> None:
    """Only a warning, since a file's name is a text too."""
    if "." in text and os.path.isfile(text):  # noqa: PTH113 (Path's raises on a long text)
        _log.warning("%r is taken as text, though a file has that name; %s", text, hint)
