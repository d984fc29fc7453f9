"""`sonant models`: what can be loaded by name."""

import json
import textwrap
from typing import Any

import click

from sonant.errors import ModelError
from sonant.models import registry
from sonant.models.base import Family


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def models(name: str | None, as_json: bool) -> None:
    """List the models, or describe MODEL and its preset voices."""
    if name is None:
        entries = [_entry(f, variant) for f in registry.families() for variant in f.variants]
    elif found := registry.find_variant(name):
        entries = [_entry(*found)]
    else:
        raise ModelError(f"{name!r} is not a model's name; `sonant models` lists them")
    if as_json:
        click.echo(json.dumps(entries if name is None else entries[0], indent=2))
    elif name is None:
        _print_table(entries)
    else:
        for key, value in entries[0].items():
            click.echo(textwrap.fill(f"{key:<10} {_shown(value)}", 100, subsequent_indent=" " * 11))


def _shown(value: str | bool | list[str]) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) or "none" if isinstance(value, list) else value.strip()


def _entry(family: Family, variant: str) -> dict[str, Any]:
    listing = family.variants[variant]
    built_in = variant == registry.BUILT_IN
    return {
        "name": variant if built_in else f"{family.name}:{variant}",
        "family": family.name,
        "summary": listing.summary,
        "languages": list(listing.languages),
        "voices": list(listing.presets),
        "licence": "Apache-2.0" if built_in else family.licence,
        "cached": family.is_cached(variant),
    }


def _print_table(entries: list[dict[str, Any]]) -> None:
    width, heading = max(len(entry["name"]) for entry in entries), None
    for entry in entries:
        if entry["licence"] != heading:
            heading = entry["licence"]
            click.secho(textwrap.fill(f"Licence: {heading}", 100), bold=True)
        mark, languages = "*" if entry["cached"] else " ", " ".join(entry["languages"])
        click.echo(f"  {mark} {entry['name']:<{width}}  {entry['summary']} ({languages})")
    click.echo("\n* is on this machine. A family's name alone means its first variant.")
    click.echo("`sonant models MODEL` lists a model's voices.")
