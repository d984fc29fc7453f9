"""LFM2-Audio and LFM2.5-Audio."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Annotated

from sonant.errors import ModelError
from sonant.layers.bounds import Range, Size
from sonant.layers.lfm import Lfm2Stack
from sonant.models.base import Sampling, Style, Variant
from sonant.models.dialogue import Mode
from sonant.models.lfm import mimi
from sonant.models.lfm.backbone import Backbone
from sonant.models.lfm.depth import CausalDepth
from sonant.models.lfm.detokenizers import LFM2_DETOKENIZER, lfm2_detokenizer
from sonant.models.lfm.family import (
    CONFIG,
    TOKENIZER,
    WEIGHTS,
    Files,
    LfmFamily,
    Published,
    Source,
    joined,
)
from sonant.models.lfm.hearing import Lfm2Encoder
from sonant.models.lfm.machines import Blocks, Controls, Interleaved, Machine, Sequential, Writing
from sonant.models.lfm.model import Parts
from sonant.models.lfm.talk import Talk, Task
from sonant.models.lfm.vocabulary import Piece, RandomTokenizer, Vocabulary
from sonant.weights.checkpoint import Checkpoint

_CODES = 2048
_DETOKENIZER = "audio_detokenizer"
_JAPANESE_FRAMES = 9
_VOICES = {f"{a.lower()}-{b}": f"{a} {b}" for a in ("US", "UK") for b in ("male", "female")}
_FILES = (CONFIG, TOKENIZER, f"{_DETOKENIZER}/{CONFIG}", f"{_DETOKENIZER}/{WEIGHTS}", WEIGHTS)


@dataclass(frozen=True)
class Config:
    lfm: Lfm2Stack
    encoder: Lfm2Encoder
    depthformer: CausalDepth
    codebooks: Annotated[int, Range(2, 32)] = 8
    interleaved_n_text: Size = 6
    interleaved_n_audio: Size = 12


PUBLISHED = Config(
    Lfm2Stack(
        hidden_size=2048,
        intermediate_size=12288,
        num_attention_heads=32,
        num_key_value_heads=8,
        layer_types=(
            *("conv", "conv", "full_attention") * 3,
            *("conv", "full_attention") * 3,
            "conv",
        ),
        vocab_size=65536,
    ),
    Lfm2Encoder(),
    CausalDepth(),
)


class _Talk(Talk):
    controls = Controls(1, 2, 6, 7, 128, 130, 131, 132)
    sampling = Sampling(1.0, top_k=4, top_p=1)

    def speech_system(self, text: str, style: Style, voice: str | None) -> str:
        if voice:
            return f"Perform TTS. Use the {_VOICES[voice]} voice."
        described = f"\nUse the following voice: {style.instruction}" if style.instruction else ""
        return f"Perform TTS.{described}"

    def _transcription_system(self, language: str | None) -> str:
        return "Perform ASR."

    def _lead_in(self, task: Task) -> Sequence[Piece]:
        return [self.controls.audio_start] if task == "speech" else []

    def _machine(self, mode: Mode) -> tuple[Machine, Collection[int]]:
        if mode == "text":
            return Writing([self.controls.im_end]), [self.controls.audio_start]
        if mode == "sequential":
            return Sequential(self.controls), ()
        return Interleaved(self.controls, self._blocks), ()


class _JapaneseTalk(_Talk):
    def speech_system(self, text: str, style: Style, voice: str | None) -> str:
        return "Perform TTS in japanese."

    def _transcription_system(self, language: str | None) -> str:
        return "Perform ASR in japanese."


def build(variant: str, config: Config, detokenizer: Lfm2Stack | None, source: Source) -> Parts:
    """Without a `detokenizer`, the codec is Mimi."""
    w, shape, books = source.weights, config.lfm, config.codebooks
    trunk, width = w.at("lfm", "backbone"), shape.hidden_size
    kind = _JapaneseTalk if variant == "2.5-jp" else _Talk
    controls = kind.controls.by_name()
    backbone = Backbone(
        shape.layers(trunk),
        shape.final_norm(trunk),
        trunk.linear("embed_tokens", shape.vocab_size, width),
        w.linear("audio_embedding.embedding", books * (_CODES + 1), width, part="backbone"),
        list(controls.values()),
    )
    head, codec = replace(w, part="head"), w.at("codec", "codec")
    programs = backbone.programs(partial(config.depthformer.draw, head, books, _CODES + 1))
    programs["codec"] = (
        lfm2_detokenizer(codec, detokenizer, books, _CODES)
        if detokenizer
        else mimi.decoder(codec, books)
    )
    # These serve only training.
    w.linear("audio_embedding.to_logits", backbone.codes.outputs, width)
    w.tensor("audio_embedding.embedding_norm.weight", width)
    w.tensor("audio_loss_weights", books)
    w.tensor("codebook_offsets", books)

    tables = backbone.tables(w)
    vocabulary = Vocabulary(source.tokenizer, controls, *tables, books, 1, joins_text=False)
    blocks = Blocks(config.interleaved_n_text, config.interleaved_n_audio)
    talk = kind(vocabulary, config.encoder, blocks, endless=source.random)
    encoders = config.encoder.programs(w, width)
    return Parts(programs, encoders, talk, Sampling(0.8, top_k=64, top_p=1), variant == "2")


class _Lfm2(LfmFamily):
    name = "lfm2-audio"
    signature = "Lfm2AudioForConditionalGeneration"
    published = MappingProxyType(
        {
            "2.5": Published(
                Variant("1.5B; speaks, transcribes and converses", ["en"], list(_VOICES)),
                "LiquidAI/LFM2.5-Audio-1.5B",
                _FILES,
            ),
            "2.5-jp": Published(
                Variant("1.5B; the same in Japanese", ["ja"]),
                "LiquidAI/LFM2.5-Audio-1.5B-JP",
                _FILES,
            ),
            "2": Published(
                Variant("1.5B; the original, with a voice that you describe", ["en"]),
                "LiquidAI/LFM2-Audio-1.5B",
                (CONFIG, TOKENIZER, mimi.FILE, WEIGHTS),
            ),
        }
    )

    def variant_in(self, folder: Path) -> str:
        if not (folder / _DETOKENIZER).is_dir():
            if (folder / mimi.FILE).exists():
                return "2"
            raise ModelError(
                f"{folder} has no codec; copy {_DETOKENIZER}/ there, or for LFM2 {mimi.FILE}"
            )
        frames = Files(folder.joinpath).config(CONFIG, Config).interleaved_n_audio
        named = folder.resolve().name.lower().endswith("-jp")
        return "2.5-jp" if named or frames == _JAPANESE_FRAMES else "2.5"

    def source(self, variant: str, files: Files) -> Source:
        config, main = files.config(CONFIG, Config), files.tensors(WEIGHTS)
        if variant == "2":
            detokenizer, codec = None, files.tensors(mimi.FILE)
        else:
            detokenizer = files.config(f"{_DETOKENIZER}/{CONFIG}", Lfm2Stack)
            codec = files.tensors(f"{_DETOKENIZER}/{WEIGHTS}")
        weights = joined(main, codec if detokenizer else mimi.renamed(codec), main, codec)
        return Source(weights, files.tokenizer(), partial(build, variant, config, detokenizer))

    def random_source(self, variant: str) -> Source:
        detokenizer = None if variant == "2" else LFM2_DETOKENIZER
        return Source(
            Checkpoint.random(self.name),
            RandomTokenizer(PUBLISHED.lfm.vocab_size),
            partial(build, variant, PUBLISHED, detokenizer),
        )


family = _Lfm2()
