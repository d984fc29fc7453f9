"""`sonant bench`: speed and memory through the public API."""

import json

import click

from sonant.cli.options import ModelChoice, model_options
from sonant.diagnostics.speed import measure


@click.command()
@model_options
@click.option("--random-weights", is_flag=True, help="Use the model's shape, and download nothing.")
@click.option("--streams", type=click.IntRange(1, 4096), default=1, help="Clients at once.")
@click.option("--listen", is_flag=True, help="Clients play in real time, and underruns count.")
@click.option(
    "--seconds", type=click.FloatRange(0.1, 86400), default=5.0, help="How long to keep asking."
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def bench(
    choice: ModelChoice,
    random_weights: bool,
    streams: int,
    listen: bool,
    seconds: float,
    as_json: bool,
) -> None:
    """Measure speed and memory, beside this machine's floor.

    One client asks for 8 s of speech at a time. Several ask for 5 to 10 s.
    """
    report = measure(
        lambda: choice.open(random_weights=random_weights, max_requests=streams),
        streams,
        seconds,
        listen=listen,
    )
    if as_json:
        click.echo(json.dumps(report))
        return
    for key, value in report.items():
        shown = (
            ", ".join(f"{k} {v}" for k, v in value.items()) if isinstance(value, dict) else value
        )
        click.echo(f"{key:<24}{shown}")
