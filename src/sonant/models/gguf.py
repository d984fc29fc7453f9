"""What the GGUF models share: choosing among files, finding companions, and the vocabulary."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from sonant.errors import ModelError
from sonant.weights.gguf import GgufFile, open_gguf
from sonant.weights.views import nested

SUFFIX = ".gguf"
QUANTIZATION = r"(?:[IT]?Q\d(?:_[A-Z0-9]{1,3}){0,2}|B?F16|FP16|FP?32|MXFP4)"
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6  # token types

_WORD = r"(?<![A-Z0-9]){}(?![A-Z0-9])"
_TAG = re.compile(_WORD.format(QUANTIZATION), re.IGNORECASE)
_ROLE = re.compile(_WORD.format("(?:mmproj|vocoder|tokenizer|audiodecoder)"), re.IGNORECASE)
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$")
# Q8_0 is the smallest file that loses nothing at the default precision on the CPU.
_PREFERRED = ("Q8_0", "BF16", "F16", "FP16", "F32", "FP32", "")
# The names of other projects' files, so that they can be refused before a download.
_QWENTTS = "qwentts.cpp"
_FOREIGN_NAMES = {"qwen-talker-": _QWENTTS, "qwen-tokenizer-": _QWENTTS}
# The starts of their metadata keys.
_FOREIGN_KEYS = {
    "qwen3-tts-tokenizer.": _QWENTTS,
    "qwen3-tts.": _QWENTTS,
    "pocket.": "daScript",
}

# llama.cpp's names for the parts of a block, in the main file and in an mmproj.
_ATTENTION = {f"attn_{kind}": f"self_attn.{kind}_proj" for kind in "qkv"}
TRANSFORMERS_BLOCK = _ATTENTION | {
    "attn_norm": "input_layernorm",
    "ln1": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "ln2": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    "attn_out": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ls1.weight": "self_attn_layer_scale.scale",
    "ls2.weight": "mlp_layer_scale.scale",
}


class _Name(NamedTuple):
    file: str
    role: str  # empty for the main file
    model: str
    tag: str

    @classmethod
    def parse(cls, file: str) -> "_Name":
        stem = PurePosixPath(file).stem
        roles, tags = _ROLE.findall(stem), _TAG.findall(stem)
        model = re.sub(r"[\W_]+", "", _TAG.sub("", _ROLE.sub("", stem)))
        return cls(file, "".join(roles[:1]).lower(), model.lower(), "".join(tags[-1:]).upper())

    def preference(self) -> tuple[int, int, bool, str]:
        """Lowest is best. After the preferred ones, more bits win, and then the K types."""
        if self.tag in _PREFERRED:
            return _PREFERRED.index(self.tag), 0, False, self.file
        bits = int(re.findall(r"\d", self.tag)[0])
        return len(_PREFERRED), -bits, "_K" not in self.tag, self.file


@dataclass(frozen=True)
class GgufModel:
    """A model's main file, among the others of its folder or repository."""

    main: GgufFile
    _name: _Name
    _neighbours: Sequence[_Name]
    _path: Callable[[str], Path]

    @classmethod
    def choose(
        cls, place: str, files: Iterable[str], path: Callable[[str], Path], wanted: str | None
    ) -> "GgufModel":
        """`wanted` is a file's name, a quantisation or None. `path` may download a file."""
        names = [_Name.parse(file) for file in sorted(files) if is_gguf(file)]
        name = _main_file(place, names, wanted)
        base = PurePosixPath(name.file).name
        for start, project in _FOREIGN_NAMES.items():
            if base.startswith(start):
                raise _foreign(name.file, project)
        if _SHARD.search(base):
            raise ModelError(f"{base} is one of several parts; join them with llama-gguf-split")
        return cls(open_gguf(path(name.file)), name, names, path)

    def has_companion(self, role: str) -> bool:
        return bool(self._companions(role))

    def companion(self, role: str) -> GgufFile:
        """Of the main file's quantisation if there is one, and else the preferred one."""
        if not (found := self._companions(role)):
            main = self.main.path
            raise ModelError(
                f"{main.name} needs its companion {role}-{main.name}, of any quantisation; "
                f"download it into {main.parent}"
            )
        best = min(found, key=lambda name: (name.tag != self._name.tag, name.preference()))
        return open_gguf(self._path(best.file))

    def mmproj(self, key: str, projector: str) -> GgufFile:
        """The companion that holds the encoders, in which `key` must name this `projector`."""
        file = self.companion("mmproj")
        if file.metadata.get(key) != projector:
            raise ModelError(
                f"{file.path} is not the mmproj of {self.main.path.name}, since it holds no "
                f"{projector} model; use the one that was converted with it"
            )
        return file

    def unsupported(self) -> ModelError:
        main = self.main
        for start, project in _FOREIGN_KEYS.items():
            if any(key.startswith(start) for key in main.metadata):
                return _foreign(main.path, project)
        if main.architecture == "clip":
            return ModelError(f"{main.path} is an mmproj; pass the model that it belongs to")
        return ModelError(
            f"{main.path} holds a model of the architecture {main.architecture!r:.80}; sonant "
            "reads llama.cpp's Qwen3-TTS, Pocket TTS, LFM2.5-Audio and LFM3-Audio"
        )

    def _companions(self, role: str) -> list[_Name]:
        """Those named after the model, or any if the model is the only one here."""
        found = [name for name in self._neighbours if name.role == role]
        own = [name for name in found if name.model == self._name.model]
        models = {name.model for name in self._neighbours if not name.role}
        return own or (found if len(models) == len({name.model for name in found}) == 1 else [])


def is_gguf(name: str) -> bool:
    """macOS leaves hidden `._NAME` files beside copies."""
    return name.lower().endswith(SUFFIX) and not PurePosixPath(name).name.startswith(".")


def _main_file(place: str, names: Sequence[_Name], wanted: str | None) -> _Name:
    models = [name for name in names if not name.role]
    if wanted and is_gguf(wanted):
        name = _Name.parse(wanted)
        if name.role:  # A companion stands for its model.
            models = [model for model in models if model.model == name.model]
            models.sort(key=lambda model: (model.tag != name.tag, model.preference()))
            return next(iter(models), name)
        return name
    if not models:
        only = f", only the companion {names[0].file}" if names else ""
        raise ModelError(f"{place} holds no GGUF model{only}")
    matching = [name for name in models if not wanted or name.tag == wanted.upper()]
    if not matching:
        tags = ", ".join(sorted({name.tag or name.file for name in models}))
        raise ModelError(f"{place} has no {wanted} file; choose from {tags}")
    best = min(matching, key=_Name.preference)
    foreign = PurePosixPath(best.file).name.startswith(tuple(_FOREIGN_NAMES))
    if len({name.model for name in matching}) > 1 and not (foreign or _SHARD.search(best.file)):
        raise ModelError(f"{place} holds several GGUF models; name one file, such as {best.file}")
    return best


def _foreign(file: object, project: str) -> ModelError:
    return ModelError(
        f"{file} is in the GGUF layout of {project}, which differs from llama.cpp's; "
        "use a file that llama.cpp converted, or the original checkpoint"
    )


def vocabulary(file: GgufFile) -> tuple[list[str], list[int]]:
    """Every token, and its type."""
    tokens = file.values("tokenizer.ggml.tokens", str)
    types = file.values("tokenizer.ggml.token_type", int)
    if len(tokens) != len(types):
        raise file.incomplete("vocabulary")
    return tokens, types


def config_keys(file: GgufFile, prefix: str, keys: Mapping[str, str]) -> dict[str, Any]:
    """Metadata under a config's names, for `from_config` to check. Missing keys are left out."""
    found = {name: file.metadata.get(f"{prefix}.{key}") for name, key in keys.items()}
    return {name: value for name, value in found.items() if value is not None}


def transformer_keys(file: GgufFile, prefix: str) -> dict[str, Any]:
    """The sizes that llama.cpp stores for any transformer, under transformers' names."""
    keys = {
        "hidden_size": "embedding_length",
        "intermediate_size": "feed_forward_length",
        "num_hidden_layers": "block_count",
        "num_attention_heads": "attention.head_count",
        "num_key_value_heads": "attention.head_count_kv",
        "head_dim": "attention.key_length",
        "rope_theta": "rope.freq_base",
    }
    return config_keys(file, prefix, keys)


def seanet_names(old: str, new: str, stages: int, transposed: str | None = None) -> dict[str, str]:
    """A SEANet numbers its layers and activations in one sequence. A decoder's stages start with
    their transposed convolution, whose module is named `transposed`."""
    names = {"conv_in": "0.conv", "conv_out": f"{3 * stages + 2}.conv"}
    for stage in range(stages):
        unit, scale = (
            (3 * stage + 3, 3 * stage + 2) if transposed else (3 * stage + 1, 3 * stage + 3)
        )
        names[f"blk.{stage}.res_conv1"] = f"{unit}.block.1.conv"
        names[f"blk.{stage}.res_conv2"] = f"{unit}.block.3.conv"
        names[f"blk.{stage}.scale_conv"] = f"{scale}.{transposed or 'conv'}"
    return nested(old, new, names)


def strides(file: GgufFile, template: str, taps_a_stride: int = 2) -> list[int]:
    """Of the convolutions that the template names."""
    names = map(template.format, range(file.count(template)))
    return [file.size(name, -1) // taps_a_stride for name in names]
