"""The options that several commands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from sonant.engine.core import Engine
from sonant.engine.loading import open_engine
from sonant.engine.request import Options, Request
from sonant.models import registry
from sonant.text import read_pronunciations

Command = Callable[..., None]


@dataclass(frozen=True)
class ModelChoice:
    model: str | None
    device: str
    precision: str
    threads: int | None
    settings: dict[str, str]

    def open(self, *, random_weights: bool = False, **limits: Any) -> Engine:
        """Not warmed up: a command that speaks once would only pay for that twice."""
        loader = registry.load_random if random_weights else registry.load_model
        find = partial(loader, self.model, self.settings)
        return open_engine(find, self.device, self.precision, self.threads, **limits)


def read_pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if unpaired := [item for item in given if "=" not in item]:
        raise click.BadParameter(f"{unpaired[0]!r} must look like KEY=VALUE")
    return {key.strip(): value.strip() for key, value in (item.split("=", 1) for item in given)}


_MODEL_OPTIONS = [
    click.option(
        "-m",
        "--model",
        metavar="MODEL",
        help="A name from `sonant models`, a hub id or a folder.  [default: pocket-tts]",
    ),
    click.option("--device", default="auto", metavar="DEVICE", help="auto, cpu, cuda or mlx."),
    click.option(
        "--precision",
        default="auto",
        metavar="P",
        help="auto, fp32, bf16, int8 or int4; parts can differ, as in int8,head=bf16,kv=int8.",
    ),
    click.option("--threads", type=int, help="CPU threads.  [default: the cores available]"),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=read_pairs,
        help="One of the model's own options.",
    ),
]
_SPEECH_OPTIONS = [
    click.option(
        "-v",
        "--voice",
        metavar="VOICE",
        help="A preset, a stored voice, a voice file or a recording to clone.",
    ),
    click.option(
        "-l", "--language", metavar="LANG", help="A name or a code, such as French or fr."
    ),
    click.option("--ref-text", help="What the recording to clone says."),
    click.option("--ref-language", metavar="LANG", help="The language of that recording."),
    click.option("--instruction", help="A style or a voice, in words, for models that take one."),
    click.option("--speed", type=float, help="From 0.25 to 4, at the same pitch."),
    click.option("--seed", type=int, help="The same seed gives the same audio."),
    click.option("--temperature", type=float, help="0 is greedy."),
    click.option("--top-k", type=int, help="Draw from this many codes; 0 is all."),
    click.option("--top-p", type=float, help="Draw from this share of the probability."),
    click.option("--repetition-penalty", type=float, help="Discourage recent codes."),
    click.option(
        "--normalize/--no-normalize",
        default=True,
        help="Spell out numbers and drop markup.  [default: on]",
    ),
    click.option(
        "--pronunciations",
        type=Path,
        metavar="FILE",
        help="A list of words and how to say them.",
    ),
]


def model_options(command: Command) -> Command:
    """Gives the command `choice`, a ModelChoice."""

    @wraps(command)
    def gathered(**given: Any) -> None:
        choice = ModelChoice(*(given.pop(field.name) for field in fields(ModelChoice)))
        command(choice=choice, **given)

    return _decorate(gathered, _MODEL_OPTIONS)


def speech_options(command: Command) -> Command:
    """Gives the command `speech`, which holds every option that is an argument of `Request`."""

    @wraps(command)
    def gathered(**given: Any) -> None:
        speech = {name: given.pop(name) for name in Options.__annotations__ if name in given}
        if speech["pronunciations"]:
            speech["pronunciations"] = read_pronunciations(speech["pronunciations"])
        Request("", **speech)  # Refuses a bad number before any model loads.
        command(speech=speech, **given)

    return _decorate(gathered, _SPEECH_OPTIONS)


def _decorate(command: Command, options: Sequence[Callable[[Any], Any]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
