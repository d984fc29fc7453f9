"""`sonant serve`: speech over HTTP, WebSockets and Wyoming."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from sonant.backends import wants_cuda
from sonant.cli.mistakes import no_more_arguments
from sonant.cli.options import engine_options, random_weights_option, read_pairs, speech_options
from sonant.models import registry
from sonant.server.settings import Settings

_SECONDS = click.FloatRange(min=0)
_COUNT = click.IntRange(1, 4096)
# Each costs the core a message for every codec batch, and on a GPU more than these gained nothing.
_MOST_WORKERS = 6


class _Serve(click.Command):
    """Each option's variable is named after its flag: --max-wait has SONANT_MAX_WAIT."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option in self.params:
            if isinstance(option, click.Option):
                name = f"SONANT_{max(option.opts, key=len)[2:].replace('-', '_').upper()}"
                # Kubernetes sets SONANT_PORT to such an address for a service named sonant.
                option.envvar = None if os.environ.get(name, "").startswith("tcp://") else name
        return super().parse_args(ctx, args)


@click.command(cls=_Serve)
@no_more_arguments("a model needs -m before it")
@click.option(
    "-m",
    "--model",
    multiple=True,
    metavar="MODEL",
    help="A name from `sonant models`, a hub id, a folder or a GGUF file. Repeat it to serve "
    f"several; the last is the default.  [default: {registry.DEFAULT}]",
)
@click.option("--config", metavar="FILE", help="A TOML file of these options, models and voices.")
@engine_options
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
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0 takes any that is free.",
)
@click.option(
    "--api-key",
    metavar="KEY",
    help="Require this key to speak or to change anything.",
)
@click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="NAME",
    help="Another name by which a server with no key is reached.",
)
@click.option(
    "--allow-origin",
    "allow_origins",
    multiple=True,
    metavar="URL",
    help="Let pages from this origin use the server.",
)
@click.option(
    "--wyoming",
    metavar="[HOST:]PORT",
    help="Serve Home Assistant too, usually on 0.0.0.0:10200.",
)
@click.option("--zeroconf", is_flag=True, help="Announce the Wyoming port to Home Assistant.")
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
    type=_COUNT,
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
    help="How long they may wait.  [default: enough for a burst, but not for lasting overload]",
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
    help="Free a model when it is idle for this long.",
)
@click.option(
    "--max-memory",
    type=click.FloatRange(min=0, min_open=True),
    metavar="MB",
    help="Free idle models to keep the loaded weights within this.",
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
    "--workers",
    metavar="N",
    type=_COUNT,
    help="Processes for text, audio and HTTP, around one engine process.  "
    f"[default: on a GPU one for every two cores, at most {_MOST_WORKERS}; else 1]",
)
@click.option("--ray", metavar="ADDRESS", help="Serve from a running Ray cluster, such as auto.")
@click.option(
    "--replicas",
    metavar="N",
    type=_COUNT,
    help="With --ray.  [default: one for each GPU, or else for each node]",
)
@random_weights_option
@speech_options
def serve(**_: Any) -> None:
    """Serve speech to OpenAI, ElevenLabs, Cartesia, Maya and Home Assistant clients.

    Once it is ready, its address shows a page to try it on.

    The options from --voice on apply to requests that leave them out. Every option can also be set
    by a variable, such as SONANT_API_KEY for --api-key.
    """
    from sonant.server.config import read_config
    from sonant.server.errors import log

    config = read_config(_given(click.get_current_context()))
    log.setLevel(logging.INFO)
    if config.ray is not None:
        if not config.port:
            raise click.UsageError("--ray needs a fixed --port")
        from sonant.server.cluster import replicas

        replicas.run(config.ray, config)
        return
    if config.replicas:
        raise click.UsageError("--replicas needs --ray")
    from sonant.server import ports, running, workers

    on_gpu = config.engine_process is None and any(map(wants_cuda, config.devices()))
    count = config.workers or (min(_cores() // 2, _MOST_WORKERS) if on_gpu else 0) or 1
    if count > 1 and config.engine_process is False:
        raise click.UsageError("--workers needs the engine in a process of its own")
    settings = replace(
        config.settings(), engine_process=count > 1 or on_gpu or config.engine_process
    )
    wyoming = config.wyoming_address()
    with ports.Ports(settings, config.port, count, wyoming, zeroconf=config.zeroconf) as opened:
        (workers.run if count > 1 else running.run)(settings, opened)


def _given(context: click.Context) -> dict[str, Any]:
    """Without the defaults, which would override a config file."""
    return {
        "options" if name == "settings" else name: str(value) if isinstance(value, Path) else value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
