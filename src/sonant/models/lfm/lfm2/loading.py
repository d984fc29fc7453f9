"""Reads a checkpoint's files, or stands in for them with random weights."""

from dataclasses import dataclass
from pathlib import Path

from sonant.errors import ModelError
from sonant.layers.lfm import Lfm2Stack
from sonant.models.files import CONFIG, WEIGHTS, Files, Folder
from sonant.models.lfm.lfm2 import mimi
from sonant.models.lfm.lfm2.config import CODEC_FOLDER, DETOKENIZER, FAMILY, SIZES, Config
from sonant.models.lfm.loading import joined
from sonant.models.tokenizing import JsonTokenizer, StandInTokenizer
from sonant.weights.checkpoint import Checkpoint, Origin

_JAPANESE_FRAMES = 9


@dataclass(frozen=True)
class Sources:
    name: str
    variant: str
    config: Config
    detokenizer: Lfm2Stack | None  # Without one, the codec is Mimi.
    weights: Checkpoint
    tokenizer: JsonTokenizer | StandInTokenizer


def which_variant(folder: Path) -> str:
    if not (folder / CODEC_FOLDER).is_dir():
        if (folder / mimi.FILE).exists():
            return "2"
        raise ModelError(
            f"{folder} has no codec; copy {CODEC_FOLDER}/ there, or for LFM2 {mimi.FILE}"
        )
    frames = Folder(folder).config(CONFIG, Config).interleaved_n_audio
    named = folder.resolve().name.lower().endswith("-jp")
    return "2.5-jp" if named or frames == _JAPANESE_FRAMES else "2.5"


def read_sources(name: str, variant: str, files: Files) -> Sources:
    config, tokenizer = files.config(CONFIG, Config), files.tokenizer()
    if variant == "2":
        detokenizer, codec = None, files.tensors(mimi.FILE)
    else:
        detokenizer = files.config(f"{CODEC_FOLDER}/{CONFIG}", Lfm2Stack)
        codec = files.tensors(f"{CODEC_FOLDER}/{WEIGHTS}")
    main = files.tensors()
    origin = Origin.of_tensors(main, codec)
    weights = joined(main, codec if detokenizer else mimi.renamed(codec), origin)
    return Sources(name, variant, config, detokenizer, weights, tokenizer)


def random_sources(variant: str) -> Sources:
    detokenizer = None if variant == "2" else DETOKENIZER
    weights, tokenizer = Checkpoint.random(FAMILY), StandInTokenizer(SIZES.lfm.vocab_size)
    return Sources(f"{FAMILY}:{variant}", variant, SIZES, detokenizer, weights, tokenizer)
