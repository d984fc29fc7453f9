"""The checkpoints and requests on which upstream's outputs were recorded."""

import copy
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import sentencepiece
import yaml

from sonant.models.pocket.config import VARIANTS, Config
from sonant.models.pocket.loading import Sources
from sonant.models.pocket.model import Pocket
from sonant.models.settings import from_config
from sonant.models.tokenizing import StandInTokenizer
from tests.support.checkpoints import listing, write_tensors

RECORDED = Path(__file__).with_name("recorded")
CLIP = Path(__file__).parents[2] / "data/lj.wav"
SEED = 5
# Past the decoder's window of 250 rows.
FRAMES = 18
# Every seventh sample is kept. Seven shares no factor with a stride, so every phase is seen.
THINNING = 7
TEXT = "hello there, it’s a fine day"
ALIGNMENT_HEADS = "L0H1,L1H0,L1H1"
STORY = (
    "It was late; the last train had gone. We walked along the river, past the mill and the "
    "school, over the bridge, through the park and up the long hill to the house where we had "
    "lived as children. Pi is 3.14, said Ann! Was it? Yes"
)
TEXTS = [
    STORY,
    '"Hi?", she said - ',
    "see example.com (or don't)",
    'he said: "wait, stop;"',
    "One.  Two...\nThree!? “Four”\r\n¿cinco?",
    "word " * 70,
    "ßtraße 1.5. 2. émigré 😀 –",
    "(),",
]

_SEANET = {
    "dimension": 48,
    "channels": 1,
    "n_filters": 6,
    "n_residual_layers": 1,
    "ratios": [6, 5, 4],
    "kernel_size": 7,
    "residual_kernel_size": 3,
    "last_kernel_size": 3,
    "dilation_base": 2,
    "pad_mode": "constant",
    "compress": 2,
}
_MIMI_TRANSFORMER = {
    "d_model": 48,
    "num_heads": 2,
    "num_layers": 2,
    "layer_scale": 0.01,
    "context": 250,
    "dim_feedforward": 72,
    "input_dimension": 48,
    "output_dimensions": [48],
}
NARROW = {
    "weights_path": "model.safetensors",
    "replace_characters": {"’": "'"},
    "flow_lm": {
        "insert_bos_before_voice": True,
        "dtype": "float32",
        "flow": {"depth": 2, "dim": 40},
        "transformer": {
            "d_model": 64,
            "hidden_scale": 2,
            "max_period": 10000,
            "num_heads": 2,
            "num_layers": 2,
        },
        "lookup_table": {
            "dim": 64,
            "n_bins": 4000,
            "tokenizer": "tokenizers",
            "tokenizer_path": "tokenizer.json",
        },
    },
    "mimi": {
        "dtype": "float32",
        "sample_rate": 24000,
        "channels": 1,
        "frame_rate": 12.5,
        "inner_dim": 32,
        "outer_dim": 48,
        "seanet": _SEANET,
        "transformer": _MIMI_TRANSFORMER,
        "quantizer": {"dimension": 32, "output_dimension": 48},
    },
}
_UNUSUAL = {
    "flow_lm.insert_bos_before_voice": False,
    "flow_lm.transformer.max_period": 500,
    "flow_lm.lookup_table.tokenizer": "sentencepiece",
    "flow_lm.lookup_table.tokenizer_path": "tokenizer.model",
    "mimi.inner_dim": None,
    "mimi.seanet.pad_mode": "replicate",
    "mimi.seanet.n_residual_layers": 2,
    "mimi.seanet.dilation_base": 3,
    "mimi.transformer.d_model": 40,
    "mimi.transformer.context": 20,
    "capitalize_first_letter": False,
    "append_terminal_punctuation": False,
    "pad_with_spaces_for_short_inputs": True,
}


@dataclass(frozen=True)
class Case:
    """A published variant at its full size, or else the narrow config with `changes`."""

    variant: str | None = None
    changes: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    text: str = TEXT
    frames: int | None = FRAMES
    slow: bool = False

    @property
    def settings(self):
        return {"eos_threshold": 100.0} | self.options

    def narrow_config(self):
        config = copy.deepcopy(NARROW)
        for path, value in self.changes.items():
            *parents, key = path.split(".")
            section = config
            for parent in parents:
                section = section[parent]
            section[key] = value
        return config

    def tensors(self):
        published = VARIANTS.get(self.variant)
        return tensors_of(
            published.config if published else from_config(Config, self.narrow_config())
        )

    def write(self, parent):
        """A published variant gets its own name and, as on the hub, no config."""
        folder = parent / (self.variant or "narrow")
        arrays = {name: tensor.read() for name, tensor in self.tensors().items()}
        write_tensors(folder / "model.safetensors", arrays, bf16=True)
        shutil.copy(RECORDED / "tokenizer.model", folder)
        if "m_2026" not in (self.variant or ""):
            (folder / "tokenizer.json").write_text(
                json.dumps(tokenizer_json(folder / "tokenizer.model"))
            )
        if not self.variant:
            (folder / "config.yaml").write_text(yaml.safe_dump(self.narrow_config()))
        return folder


CASES = {
    "lsd": Case(),
    "lsd_three_steps": Case(options={"flow_steps": 3, "noise_clamp": 0.4}),
    "flow_matching": Case(
        changes={"flow_lm.flow.type": "flow_matching"}, options={"flow_steps": 4}
    ),
    "drifting": Case(changes={"flow_lm.flow.type": "drifting"}, options={"flow_steps": 2}),
    "unusual": Case(changes=_UNUSUAL, text="no stop"),
    "pieces_that_end": Case(options={"eos_threshold": 0.5}, text=STORY, frames=None),
    "few_words_end": Case(options={"eos_threshold": -9.0}, text="Two words", frames=None),
    "english_2m": Case("english_2m_2026-10"),
    "english_7m": Case("english_7m_2026-10", slow=True),
    "english_18m": Case("english_18m_2026-10", slow=True),
    "english": Case("english", slow=True),
    "english_first": Case("english_2026-01", text="Hi there", slow=True),
    "english_drifting": Case("english_drifting_26-09", slow=True),
    "french_24l": Case("french_24l", text="« Oui; bien sûr »", slow=True),
}
TEMPERATURES = (0.0, 0.3)


def tensors_of(config):
    def load(weights):
        Pocket(Sources("", config, weights, StandInTokenizer(1), {}, lambda: weights), {})

    return listing(load)


def tokenizer_json(sentencepiece_file):
    """A `tokenizer.json` with the same ids."""
    model = sentencepiece.SentencePieceProcessor(str(sentencepiece_file))
    vocabulary = [[model.id_to_piece(i), model.get_score(i)] for i in range(model.vocab_size())]
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Prepend", "prepend": "▁"},
        "pre_tokenizer": spaces,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": True, "vocab": vocabulary},
    }
