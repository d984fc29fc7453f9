"""Runs the docs' examples with no download: `python -m tests.support.stand_ins ARGUMENTS`.

The arguments are sonant's, or `python SCRIPT MODEL`. Each published model's name loads a narrow
checkpoint, kept in $STAND_INS, and Pocket TTS is `tiny` with a voice for each preset.
"""

import os
import runpy
import shutil
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import sonant
from sonant.backends import cpu
from sonant.cli import main
from sonant.models import registry

_load_model = registry.load_model


def _write(folder, family, variant):
    if family.name == "pocket-tts":
        shutil.copytree(files("sonant.models.pocket") / "tiny", folder)
        for preset in family.variants[variant].presets:
            (folder / f"embeddings/{preset}.safetensors").symlink_to("lj.safetensors")
    elif family.name == "qwen3-tts":
        from tests.models.qwen3.checkpoints import eager_to_end, write_checkpoint

        write_checkpoint(folder, variant, eager_to_end)
    elif family.name == "maya2":
        from tests.models.maya2.cases import write_model

        write_model(folder)
    else:
        from sonant.models.lfm.lfm2.config import MIMI_FILE
        from tests.models.lfm.checkpoints import write_lfm2, write_lfm3, write_mimi

        (write_lfm2 if family.name == "lfm2-audio" else write_lfm3)(folder)
        if variant == "2":
            shutil.rmtree(folder / "audio_detokenizer")
            write_mimi(folder / MIMI_FILE)


def load_model(name, options):
    family, variant = registry.find_variant(name or registry.DEFAULT)
    if variant == registry.BUILT_IN:
        return _load_model(name, options)
    folder = Path(os.environ["STAND_INS"], f"{family.name}-{variant}")
    if not folder.exists():
        _write(draft := folder.with_name(f"draft-{os.getpid()}"), family, variant)
        with suppress(OSError):  # Another page has just written it too.
            draft.rename(folder)
    if (family.name, variant) == ("lfm2-audio", "2"):
        from tests.models.lfm.checkpoints import narrow_mimi

        narrow_mimi().start()
    model = _load_model(folder, options)
    model.name, model.languages = f"{family.name}:{variant}", family.variants[variant].languages
    return model


def run_script(path, model):
    """With the names that examples take for granted."""
    given = {
        "sonant": sonant,
        "engine": sonant.load(model),
        "speaker": SimpleNamespace(write=len),
        "llm_reply": lambda: iter(["Hello", " there", "."]),
        "arrays_of_samples": list(np.random.default_rng(0).normal(0, 0.1, (3, 8000))),
        "run": lambda tool, arguments: "Sunny.",
    }
    runpy.run_path(path, given, "__main__")


if __name__ == "__main__":
    registry.load_model = registry.load_random = load_model
    cpu.default_threads = lambda: 1  # Pages run side by side.
    run_script(*sys.argv[2:]) if sys.argv[1:2] == ["python"] else main()
