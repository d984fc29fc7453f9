"""The options that several commands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Any

import click

from sonant.audio.encoding import FORMATS
from sonant.backends import wants_cuda
from sonant.backends.base import Rates
from sonant.diagnostics.floor import floor_seconds
from sonant.engine.api import Engine
from sonant.engine.loading import open_engine
from sonant.engine.request import Options, Request
from sonant.models import registry
from sonant.storage import user_path
from sonant.text import read_pronunciations, speaking_seconds
from sonant.weights.precision import parse_precision

Command = Callable[..., None]

# A modest CPU says a short text with a small model before CUDA has even started.
_MODEST_CPU = Rates(bytes_per_s=8e9, multiply_adds_per_s=40e9)
_CUDA_START_S = 4.0
_MOST_OF_REAL_TIME = 0.5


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

    def open_for(self, text: str | None) -> Engine:
        """For one request, whose text is None if it is still to come."""
        if text is None or self.device != "auto" or not wants_cuda(self.device):
            return self.open(max_requests=1)
        precision = parse_precision(self.precision, auto="int8", fast_codec="fp32")
        model = registry.load_model(self.model, self.settings)
        frame_s = sum(floor_seconds(model.programs, precision, 0, None, _MODEST_CPU).values())
        share = frame_s / model.frame_s  # of real time
        quick = share < _MOST_OF_REAL_TIME and share * speaking_seconds(text) < _CUDA_START_S
        device = "cpu" if quick else "auto"
        return open_engine(lambda: model, device, self.precision, self.threads, max_requests=1)

    def open_listener(self) -> Engine:
        """There is no default: these models are large, and their licence has conditions."""
        if self.model is None:
            raise click.UsageError("name a model that listens with -m; `sonant models` lists them")
        return self.open(max_requests=1)


def read_pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if unpaired := [item for item in given if "=" not in item]:
        raise click.BadParameter(f"{unpaired[0]!r} must look like KEY=VALUE")
    return {key.strip(): value.strip() for key, value in (item.split("=", 1) for item in given)}


encoding_option = click.option(
    "--encoding", metavar="NAME", help="The text's encoding, such as cp1252.  [default: detected]"
)
random_weights_option = click.option(
    "--random-weights", is_flag=True, help="Use noise in the model's shape, and download nothing."
)
_AUDIO_OPTIONS = [
    click.option(
        "--format",
        type=click.Choice(list(FORMATS), case_sensitive=False),
        metavar="FORMAT",
        help=f"{', '.join(FORMATS)}.  [default: by OUT's suffix, else wav]",
    ),
    click.option(
        "--sample-rate", type=int, metavar="HZ", help="Of the audio.  [default: the model's]"
    ),
]
_ENGINE_OPTIONS = [
    click.option(
        "--device", default="auto", metavar="DEVICE", help="cpu, cuda or mlx.  [default: auto]"
    ),
    click.option(
        "--precision",
        default="auto",
        metavar="LEVEL",
        help="fp32, bf16, int8, int4-mixed (an int8 head) or int4; parts can differ, as in "
        "int8,head=bf16,kv=int8.  [default: auto: bf16 on CUDA if it fits, else int8]",
    ),
    click.option(
        "--threads", type=int, metavar="N", help="CPU threads.  [default: one a core, at most 32]"
    ),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=read_pairs,
        help="One of the model's own options. May be repeated.",
    ),
]
_SPEECH_OPTIONS = [
    click.option(
        "-v",
        "--voice",
        metavar="VOICE",
        help="A preset from `sonant models MODEL`, a stored voice, a voice file or a recording "
        "to clone.",
    ),
    click.option(
        "-l", "--language", metavar="LANG", help="A name or a code, such as French or fr."
    ),
    click.option("--ref-text", help="What the recording to clone says."),
    click.option("--ref-language", metavar="LANG", help="The language of that recording."),
    click.option("--instruction", help="A style or a voice, in words, for models that take one."),
    click.option("--speed", type=float, metavar="X", help="From 0.25 to 4, at the same pitch."),
    click.option("--seed", type=int, metavar="N", help="The same seed gives the same audio."),
    click.option(
        "--temperature", type=float, metavar="X", help="Higher is more varied; 0 is greedy."
    ),
    click.option("--top-k", type=int, metavar="N", help="Draw from this many codes; 0 is all."),
    click.option(
        "--top-p", type=float, metavar="X", help="Draw from this share of the probability."
    ),
    click.option(
        "--repetition-penalty", type=float, metavar="X", help="Above 1, discourages recent codes."
    ),
    click.option(
        "--normalize/--no-normalize",
        default=True,
        help="Spell out numbers and drop markup.  [default: on]",
    ),
    click.option(
        "--pronunciations",
        type=user_path,
        metavar="FILE",
        help="How to say words, in lines such as: SQL = sequel",
    ),
]


def audio_options(command: Command) -> Command:
    return _decorate(command, _AUDIO_OPTIONS)


def engine_options(command: Command) -> Command:
    return _decorate(command, _ENGINE_OPTIONS)


def model_options(command: Command) -> Command:
    """Gives the command `choice`, a ModelChoice."""
    return _with_choice(command, f"[default: {registry.DEFAULT}]")


def listener_options(command: Command) -> Command:
    return _with_choice(command, "[required: one that listens]")


def _with_choice(command: Command, default: str) -> Command:
    @wraps(command)
    def gathered(**given: Any) -> None:
        choice = ModelChoice(*(given.pop(field.name) for field in fields(ModelChoice)))
        command(choice=choice, **given)

    help = f"A name from `sonant models`, a hub id, a folder or a GGUF file.  {default}"
    model = click.option("-m", "--model", metavar="MODEL", help=help)
    return _decorate(gathered, [model, *_ENGINE_OPTIONS])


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
