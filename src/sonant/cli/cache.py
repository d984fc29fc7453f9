"""`sonant cache`: the disk space that models use."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import click

from sonant.cli.mistakes import HintingGroup
from sonant.errors import InputError
from sonant.models import registry
from sonant.models.gguf import is_gguf
from sonant.storage import user_path
from sonant.weights import hub
from sonant.weights.cache import PackedFile, packed_files

_DAY_S = 24 * 3600
_UNKNOWN = "(unreadable or outdated)"
_json_option = click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")


class _Commands(HintingGroup):
    synonyms: ClassVar = {"ls": "list", "rm": "remove", "delete": "remove", "clean": "prune"}
    advice = "choose list, remove or prune"


@click.group(cls=_Commands, invoke_without_command=True)
@_json_option
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show the disk space that models use, and free it. With no command, list it.

    These commands delete only packed weights, which the next load makes again. Downloads are in
    the Hugging Face cache, which other programs share.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_models, as_json=as_json)


@cache.command("list")
@_json_option
def list_models(as_json: bool) -> None:
    """List each model's packed and downloaded weights."""
    entries = [_entry(model, files) for model, files in _by_model().items()]
    if as_json:
        click.echo(json.dumps(entries, indent=2))
        return
    if not entries:
        click.echo("No weights are packed yet. `sonant pull MODEL` gets a model ready.")
        return
    click.echo(f"{'PACKED':>9}  {'DOWNLOADED':>10}  {'LAST USED':<10}  MODEL")
    for entry in entries:
        packed, downloaded = _size(entry["packed_bytes"]), _size(entry["downloaded_bytes"])
        click.echo(f"{packed:>9}  {downloaded:>10}  {entry['last_used']}  {entry['model']}")
    click.echo(f"{_size(sum(entry['packed_bytes'] for entry in entries)):>9}  in all")


@cache.command()
@click.argument("names", metavar="MODEL...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every model.")
def remove(names: tuple[str, ...], everything: bool) -> None:
    """Delete the packed weights of each MODEL."""
    if bool(names) == everything:
        raise click.UsageError("name the models to remove, or pass --all")
    models = _by_model()
    chosen = list(models) if everything else [m for n in names for m in _named(n, models)]
    files = [file for model in dict.fromkeys(chosen) for file in models[model]]
    _delete(files)
    if repositories := _repositories(files):
        targets = " ".join(f"model/{repository}" for repository in repositories)
        click.echo(f"To delete the downloads too, run: hf cache rm {targets}")


@cache.command()
@click.option(
    "--days",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    help="Keep what was used within this many days.",
)
def prune(days: float) -> None:
    """Delete packed weights that are outdated, damaged or long unused."""
    oldest = time.time() - days * _DAY_S
    _delete([file for file in packed_files() if not file.usable or file.last_used < oldest])


def _by_model() -> dict[str, list[PackedFile]]:
    files, models = packed_files(), defaultdict(list)
    for file in files:
        # An encoder with weights of its own has no model's name.
        name = file.model or next((str(path.parent) for path in file.sources), _UNKNOWN)
        source = hub.source_of(Path(name) / "file")
        models[f"{source.repo}/{source.path}".removesuffix("/file") if source else name].append(
            file
        )
    return dict(sorted(models.items()))


def _named(name: str, models: Iterable[str]) -> list[str]:
    """A repository or a folder also stands for the GGUF models in it."""
    spellings = {name, str(user_path(name).absolute())}
    if found := registry.find_variant(name):
        family, variant = found
        spellings |= {f"{family.name}:{variant}", variant if variant == registry.BUILT_IN else name}
        spellings |= {family.name} if len(family.variants) == 1 else set()
    if matches := [m for m in models if {m, m.rpartition("/")[0] if is_gguf(m) else m} & spellings]:
        return matches
    raise InputError(f"{name!r:.200} has no packed weights; `sonant cache` lists those that do")


def _entry(model: str, files: list[PackedFile]) -> dict[str, Any]:
    downloaded = 0
    for path in {path for file in files for path in file.sources if hub.source_of(path)}:
        with suppress(OSError):
            downloaded += path.stat().st_size
    last_used = time.localtime(max(file.last_used for file in files))
    return {
        "model": model,
        "packed_bytes": sum(file.size for file in files),
        "downloaded_bytes": downloaded,
        "repositories": _repositories(files),
        "last_used": time.strftime("%Y-%m-%d", last_used),
    }


def _repositories(files: list[PackedFile]) -> list[str]:
    sources = (hub.source_of(path) for file in files for path in file.sources)
    return sorted({source.repo for source in sources if source})


def _delete(files: list[PackedFile]) -> None:
    for file in files:
        file.path.unlink(missing_ok=True)
    click.echo(f"Freed {_size(sum(file.size for file in files))}." if files else "Nothing to free.")


def _size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB" if count else "-"
