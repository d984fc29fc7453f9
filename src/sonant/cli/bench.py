"""`sonant bench`: speed and memory through the public API, or of a running server."""

import json
from functools import partial

import click

from sonant.cli.mistakes import no_more_arguments
from sonant.cli.options import ModelChoice, model_options, random_weights_option
from sonant.diagnostics.speed import measure


@click.command()
@no_more_arguments("a model needs -m before it")
@model_options
@random_weights_option
@click.option(
    "--streams",
    type=click.IntRange(1, 4096),
    metavar="N",
    default=1,
    show_default=True,
    help="Clients at once.",
)
@click.option("--listen", is_flag=True, help="Clients play in real time, and underruns count.")
@click.option(
    "--seconds",
    type=click.FloatRange(0.1, 86400),
    metavar="X",
    default=5.0,
    show_default=True,
    help="How long to keep asking.",
)
@click.option(
    "--url", metavar="URL", help="Measure the server at this address, in place of a model."
)
@click.option(
    "--rate",
    type=click.FloatRange(0.001, 100_000),
    metavar="X",
    help="With --url: requests a second, arriving at random, in place of --streams.",
)
@click.option(
    "--api-key",
    metavar="KEY",
    envvar="SONANT_API_KEY",
    help="With --url: the server's key.  [default: $SONANT_API_KEY]",
)
@click.option("-v", "--voice", metavar="VOICE", help="With --url: the voice to ask for.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def bench(
    choice: ModelChoice,
    random_weights: bool,
    streams: int,
    listen: bool,
    seconds: float,
    url: str | None,
    rate: float | None,
    api_key: str | None,
    voice: str | None,
    as_json: bool,
) -> None:
    """Measure speed and memory, beside this machine's floor.

    One client asks for 8 s of speech at a time. Several ask for 5 to 10 s.
    """
    if url:
        from sonant.diagnostics.remote import Remote, measure_server

        remote = Remote(url, api_key, {"model": choice.model or "tts-1", "voice": voice or "alloy"})
        report = measure_server(remote, seconds, rate=rate, streams=streams, listen=listen)
    elif rate or voice:
        raise click.UsageError("--rate and --voice need --url")
    else:
        opener = partial(choice.open, random_weights=random_weights, max_requests=streams)
        report = measure(opener, streams, seconds, listen=listen)
    if as_json:
        click.echo(json.dumps(report))
        return
    for key, value in report.items():
        shown = (
            ", ".join(f"{k} {v}" for k, v in value.items()) if isinstance(value, dict) else value
        )
        click.echo(f"{key:<24}{'-' if shown is None else shown}")
