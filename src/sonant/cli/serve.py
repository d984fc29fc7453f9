"""`sonant serve`: speech over HTTP, WebSockets and Wyoming."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import click

from sonant.backends import wants_cuda
from sonant.cli.mistakes import no_more_arguments
from sonant.cli.options import (
    ModelChoice,
    model_options,
    random_weights_option,
    read_pairs,
    speech_options,
)
from sonant.engine.api import Engine
from sonant.engine.request import Options
from sonant.server.settings import KEY_VARIABLE, Settings

_PORT = click.IntRange(0, 65535)
_SECONDS = click.FloatRange(min=0)


def _lowered(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(item.lower().removesuffix("/") for item in given)


def _address(
    context: click.Context, parameter: click.Parameter, given: str | None
) -> tuple[str, int] | None:
    if given is None:
        return None
    host, _, port = given.rpartition(":")
    return host.strip("[]") or Settings.host, _PORT(port, parameter, context)


@click.command()
@no_more_arguments("a model needs -m before it")
@model_options
@click.option(
    "--host",
    metavar="HOST",
    default=Settings.host,
    show_default=True,
    help="0.0.0.0 opens the server to the network.",
)
@click.option(
    "--port",
    metavar="PORT",
    type=_PORT,
    default=8000,
    show_default=True,
    help="0 takes any that is free.",
)
@click.option(
    "--api-key",
    metavar="KEY",
    default=lambda: os.environ.get(KEY_VARIABLE),
    help=f"Require this key to speak or to change anything.  [default: ${KEY_VARIABLE}]",
)
@click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="NAME",
    callback=_lowered,
    help="Another name by which a server with no key is reached.",
)
@click.option(
    "--allow-origin",
    "allow_origins",
    multiple=True,
    metavar="URL",
    callback=_lowered,
    help="Let pages from this origin use the server.",
)
@click.option(
    "--wyoming",
    metavar="[HOST:]PORT",
    callback=_address,
    help="Serve Home Assistant too, usually on 0.0.0.0:10200.",
)
@click.option(
    "--alias",
    "aliases",
    multiple=True,
    metavar="NAME=VOICE",
    callback=read_pairs,
    help="Another name for a voice, as in alloy=anna.",
)
@click.option(
    "--max-requests",
    metavar="N",
    type=click.IntRange(1, 4096),
    help="Streams at once.  [default: as many as stay gapless, measured]",
)
@click.option(
    "--max-queue",
    metavar="N",
    type=click.IntRange(min=0),
    default=Settings.max_queue,
    show_default=True,
    help="Requests that may wait for their turn.",
)
@click.option(
    "--max-wait",
    type=_SECONDS,
    metavar="SECONDS",
    default=Settings.max_wait,
    show_default=True,
    help="How long they may wait.",
)
@click.option(
    "--max-characters",
    metavar="N",
    type=click.IntRange(min=1),
    default=Settings.max_characters,
    show_default=True,
    help="The longest text.",
)
@click.option(
    "--idle-unload",
    type=_SECONDS,
    metavar="SECONDS",
    help="Free the model when it is idle for this long.",
)
@click.option(
    "--drain",
    type=_SECONDS,
    metavar="SECONDS",
    default=Settings.drain,
    show_default=True,
    help="Time to finish streams on SIGTERM.",
)
@click.option(
    "--engine-process/--no-engine-process",
    default=None,
    help="Run the engine in a process of its own.  [default: on a GPU]",
)
@click.option(
    "--ray", "cluster", metavar="ADDRESS", help="Serve from a running Ray cluster, such as auto."
)
@click.option(
    "--replicas",
    metavar="N",
    type=click.IntRange(1, 4096),
    help="With --ray.  [default: one for each GPU, or else for each node]",
)
@random_weights_option
@speech_options
def serve(
    choice: ModelChoice,
    speech: Options,
    port: int,
    wyoming: tuple[str, int] | None,
    cluster: str | None,
    replicas: int | None,
    random_weights: bool,
    **chosen: Any,
) -> None:
    """Serve speech to OpenAI, Cartesia, Maya and Home Assistant clients.

    Once it is ready, its address shows a page to try it on.

    The options from --voice on apply to requests that leave them out.
    """
    settings = Settings(defaults=speech, **chosen)
    opener = partial(_open, choice, random_weights, settings.max_requests)
    if cluster is None:
        from sonant.server import running
        from sonant.server.service import Service

        if replicas:
            raise click.UsageError("--replicas needs --ray")
        if settings.engine_process is None:
            settings = replace(settings, engine_process=wants_cuda(choice.device))
        running.run(Service(partial(opener, choice.threads), settings), port, wyoming)
        return
    if wyoming or not port:
        raise click.UsageError("--ray needs a fixed --port, and cannot serve --wyoming")
    from sonant.server.cluster.placement import place
    from sonant.server.cluster.replicas import run

    run(cluster, opener, settings, port, partial(place, choice.device, replicas, choice.threads))


def _open(
    choice: ModelChoice, random_weights: bool, max_requests: int | None, threads: int | None
) -> Engine:
    choice = replace(choice, threads=threads)
    return choice.open(random_weights=random_weights, max_requests=max_requests)
