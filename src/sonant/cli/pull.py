"""`sonant pull`: gets a model ready to work offline."""

import logging
from dataclasses import replace

import click

import sonant
from sonant.cli.options import ModelChoice, model_options
from sonant.engine.introspection import loaded_model, prepare
from sonant.models import registry

_log = logging.getLogger("sonant")


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@model_options
def pull(name: str | None, choice: ModelChoice) -> None:
    """Download all that MODEL needs, every preset voice included, and pack its weights.

    Weights are packed for one device and precision, so give the ones that you will use.
    """
    # With no name, a load would settle for the built-in model.
    with replace(choice, model=name or choice.model or registry.DEFAULT).open() as engine:
        info = engine.info
        for voice in info.voices:
            prepare(engine, sonant.Request("", voice=voice))
        if info.clones or info.listens:
            try:  # These may have files of their own, which may be gated.
                loaded_model(engine).encoders.load()
            except sonant.VoiceError as error:
                _log.warning("%s", error)
        if not info.voices:
            _prepare_default_voice(engine)
    voices = f", with {len(info.voices)} preset voices" if len(info.voices) > 1 else ""
    click.echo(f"{info.name} is ready to work offline{voices}.")


def _prepare_default_voice(engine: sonant.Engine) -> None:
    """A model with no presets may download one, or may have none."""
    try:
        prepare(engine, sonant.Request(""))
    except sonant.VoiceError as error:
        if isinstance(error.__cause__, sonant.DownloadError):
            _log.warning("%s", error)
