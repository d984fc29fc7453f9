"""`sonant check`: the fast path against fp32, on this machine and these weights."""

import json
from dataclasses import asdict

import click

from sonant.cli.mistakes import no_more_arguments
from sonant.cli.options import ModelChoice, model_options, random_weights_option
from sonant.diagnostics.accuracy import compare_with_fp32


@click.command()
@no_more_arguments("a model needs -m before it")
@model_options
@click.option("-v", "--voice", metavar="VOICE", help="The voice to compare with.")
@click.option(
    "--frames",
    type=click.IntRange(1, 1000),
    metavar="N",
    default=25,
    show_default=True,
    help="Frames to compare.",
)
@random_weights_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def check(
    choice: ModelChoice, voice: str | None, frames: int, random_weights: bool, as_json: bool
) -> None:
    """Compare a model's fast path with fp32, part by part.

    Each part gets fp32's inputs, so errors do not pile up. Exits with 1 if one is over its limit.
    """
    with choice.open(random_weights=random_weights, max_requests=1) as engine:
        parts = compare_with_fp32(engine, frames, voice)
    passed = all(part.passed for part in parts)
    if as_json:
        report = {"model": engine.name, "device": engine.device, "passed": passed}
        click.echo(json.dumps(report | {"parts": [asdict(part) for part in parts]}))
    else:
        click.echo(f"{engine.name} on {engine.device}: relative error against fp32")
        for part in parts:
            verdict = "ok" if part.passed else "TOO HIGH: raise this part's precision"
            limit = "no limit" if part.limit is None else f"limit {part.limit:.1%}  {verdict}"
            figures = f"{part.error:8.3%} {part.decibels:5.1f} dB"
            click.echo(f"  {part.part:<9}{part.format:<6}{figures}  {limit}")
            if part.quiet_noise_dbfs is not None:
                click.echo(f"  noise in the quietest frames: {part.quiet_noise_dbfs:.0f} dBFS")
    if not passed:
        raise SystemExit(1)
