"""Upstream's YAML config, and the shapes, text rules and pinned files of the published models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from sonant.errors import ModelError
from sonant.layers.bounds import Range, Size
from sonant.layers.moshi import Transformer
from sonant.layers.seanet import Seanet
from sonant.models.settings import from_config
from sonant.weights.hub import HubFile

_LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class Flow:
    dim: Size
    depth: Size
    type: Literal["lsd", "flow_matching", "drifting", "pointwise"] = "lsd"


@dataclass(frozen=True)
class LookupTable:
    n_bins: Size
    tokenizer_path: str = ""
    tokenizer: str = "sentencepiece"
    rank: Size | None = None


@dataclass(frozen=True)
class FlowLm:
    flow: Flow
    transformer: Transformer
    lookup_table: LookupTable
    z_dim: Size | None = None
    insert_bos_before_voice: bool = False
    weights_path: str | None = None


@dataclass(frozen=True)
class Quantizer:
    dimension: Size
    output_dimension: Size


@dataclass(frozen=True)
class Mimi:
    seanet: Seanet
    transformer: Transformer
    quantizer: Quantizer
    decoder_seanet: Seanet | None = None
    decoder_transformer: Transformer | None = None
    inner_dim: Size | None = None
    sample_rate: Size = 24000
    frame_rate: Annotated[float, Range(1, 1 << 20)] = 12.5
    weights_path: str | None = None

    @property
    def frame_samples(self) -> int:
        return int(self.sample_rate / self.frame_rate)

    @property
    def stride(self) -> int:
        """The transformers' rows in one frame."""
        return self.frame_samples // math.prod(self.seanet.ratios)


@dataclass(frozen=True)
class Config:
    flow_lm: FlowLm
    mimi: Mimi
    weights_path: str | None = None
    weights_path_without_voice_cloning: str | None = None
    pad_with_spaces_for_short_inputs: bool = False
    remove_semicolons: bool = False
    append_terminal_punctuation: bool = True
    capitalize_first_letter: bool = True
    replace_characters: Mapping[str, str] = field(default_factory=dict)
    model_recommended_frames_after_eos: int | None = None
    default_temperature: Annotated[float, Range(0, 100)] = 0.3
    default_eos_threshold: float = -4.0


def read_config(path: Path) -> Config | None:
    """None if the file is some other kind of YAML."""
    import yaml

    try:
        with path.open("rb") as file:
            data = yaml.load(
                file.read(_LARGEST_FILE), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            )
        if not isinstance(data, dict) or "flow_lm" not in data:
            return None
        return checked_config(data)
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise ModelError(f"{path} is not a usable Pocket TTS config: {cause}") from error


def checked_config(keys: Mapping[str, object]) -> Config:
    """Raises ValueError naming what is unusable."""
    config = from_config(Config, keys)
    mimi = config.mimi
    for shape in (config.flow_lm.transformer, mimi.transformer, mimi.decoder_transformer):
        if shape and (
            not shape.head_size or shape.head_size % 2 or shape.num_heads % shape.kv_heads
        ):
            raise ValueError(f"{shape.num_heads} heads do not fit a width of {shape.d_model}")
    for seanet in (mimi.seanet, mimi.decoder_seanet):
        if seanet and math.prod(seanet.ratios) * mimi.stride != mimi.frame_samples:
            raise ValueError(f"the ratios {list(seanet.ratios)} do not fit the frame rate")
    if any(len(key) != 1 for key in config.replace_characters):
        raise ValueError("each key of replace_characters must be one character")
    return config


FAMILY = "pocket-tts"
GATED_REPO = "kyutai/pocket-tts"
OPEN_REPO = "kyutai/pocket-tts-without-voice-cloning"
FALLBACK_CLIP = HubFile("kyutai/tts-voices", "alba-mackenna/casual.wav")
PRESETS = (
    "alba", "anna", "azelma", "bill_boerst", "caro_davy", "charles", "cosette", "daan", "eponine",
    "estelle", "eve", "fantine", "george", "giovanni", "jane", "javert", "jean", "juergen", "lola",
    "marius", "mary", "michael", "paul", "peter_yearsley", "rafael", "stuart_bell", "vera",
)  # fmt: skip

# Paths have held different models over time, so every file is pinned.
_REVISIONS = {
    revision[:4]: revision
    for revision in (
        "00eac05ed3d16bdc3f6b5d598874019c34a89214",
        "08ffc58775e62aad9409511b9591c9af626270f3",
        "19f95fe2df36e79fbd9f10008595cc4c977a0fcc",
        "1e08e6a23401048648a9fdcfde2f89348215c2a7",
        "2dd944b099d06bb9edbd221fef138685711d9bf0",
        "39592ff23c9ef80098bb74895d104c26275fe2c9",
        "3e82814a68665eec246ff649b14c71331f955c06",
        "492522650173a0653b7575cdc25ae09810e5d741",
        "4e1e0a3e611c51c0b4ed8174fc10f32a54644303",
        "575d14372df89a4534bcb989870a34e77544b09f",
        "75cfe24e3142233bb81887fed3482e9652bb4a6e",
        "7f364c05d1be3faf2b234cdbe4cbb68a026d4218",
        "8843db76457a91db32077edf8dfcd1c0e3e755fd",
        "983151f13aaeab1b13c1e5e3c2c383d49a9edf3f",
        "a5ce31f3eba7a3b0cb9c24ba2015b098f278eaae",
        "a7056f505a4a8ca72d8b5fb1440071d6f1a35739",
        "d29db7978e464fb90cb3359ee0c69a273b9142cc",
        "db04f0e653473e5c7333c69686ac92b7460b0c1d",
        "e7205b6ee50e654a5ea19f0e9df2b0813b05e921",
        "e81d79e8194ad4c7ce879c87a4258ef20cbf2487",
    )
}


@dataclass(frozen=True)
class PublishedModel:
    name: str
    config: Config
    summary: str
    language: str = "en"
    default_voice: str = "alba"

    def preset_file(self, voice: str) -> HubFile:
        path = f"languages/{self.name}/embeddings/{voice}.safetensors"
        return HubFile(OPEN_REPO, path, _REVISIONS["a705"])


def _pinned(name: str, config: Config, revisions: str, tokenizer: str | None = None) -> Config:
    """`revisions` are those of the gated weights, the open weights and the tokenizer."""
    gated, open_, vocabulary = (_REVISIONS[short] for short in revisions.split())
    tokenizer = tokenizer or f"languages/{name}/tokenizer.json"
    table = replace(
        config.flow_lm.lookup_table, tokenizer_path=f"hf://{OPEN_REPO}/{tokenizer}@{vocabulary}"
    )
    weights = f"languages/{name}/model.safetensors"
    return replace(
        config,
        flow_lm=replace(config.flow_lm, lookup_table=table),
        weights_path=f"hf://{GATED_REPO}/{weights}@{gated}",
        weights_path_without_voice_cloning=f"hf://{OPEN_REPO}/{weights}@{open_}",
    )


_APOSTROPHES = {"’": "'", "‘": "'"}
_MIMI = Mimi(
    Seanet(512, 64, (6, 5, 4)),
    Transformer(512, 8, 2, 2048, context=250),
    Quantizer(32, 512),
    inner_dim=32,
)
_LM = FlowLm(Flow(512, 6), Transformer(1024, 16, 6), LookupTable(4000), None, True)
_STANDARD = Config(_LM, _MIMI, replace_characters=_APOSTROPHES)
_DEEP = replace(_STANDARD, flow_lm=replace(_LM, transformer=Transformer(1024, 16, 24)))
_DRIFTING = replace(_STANDARD, flow_lm=replace(_LM, flow=Flow(512, 6, "drifting")))
_FIRST = Config(
    replace(_LM, insert_bos_before_voice=False),
    replace(_MIMI, inner_dim=512),
    replace_characters=_APOSTROPHES,
    pad_with_spaces_for_short_inputs=True,
)


def _summary(config: Config, note: str) -> str:
    return f"{'330M' if config is _DEEP else '100M'}; {note}"


def _english() -> list[PublishedModel]:
    september = "languages/english_2026-09/tokenizer.json"
    rows = [
        ("english", _STANDARD, "db04 a705 00ea", None),
        ("english_2026-10", _STANDARD, "db04 a705 00ea", september),
        ("english_2026-09_2", _STANDARD, "7f36 575d 00ea", september),
        ("english_2026-09", _STANDARD, "9831 e720 00ea", None),
        ("english_2026-09_24l", _DEEP, "9831 e720 00ea", None),
        ("english_drifting_26-09", _DRIFTING, "75cf a5ce 00ea", september),
        ("english_2026-04", _STANDARD, "19f9 d29d 00ea", None),
        ("english_2026-04_24l", _DEEP, "4925 e81d 00ea", None),
        ("english_2026-01", _FIRST, "3959 d29d 00ea", "tokenizer.json"),
    ]
    notes = {
        "english": "the default: presets, cloning",
        "english_2026-10": "the same weights as english",
        "english_drifting_26-09": "another kind of head",
    }
    published = []
    for name, config, revisions, tokenizer in rows:
        summary = _summary(config, notes.get(name, "an earlier release"))
        published.append(PublishedModel(name, _pinned(name, config, revisions, tokenizer), summary))
    return published


def _small() -> list[PublishedModel]:
    drifting, pointwise = Flow(192, 4, "drifting"), Flow(64, 4, "pointwise")
    rows = [  # size, backbone, head, rank of the text table, decoder filters and layers
        ("18m", Transformer(512, 8, 8, 512), drifting, None, 32, 12),
        ("7m", Transformer(224, 8, 8, 224, attn_dim=512, num_kv_heads=2), drifting, 64, 32, 12),
        ("2m", Transformer(112, 3, 8, 96, attn_dim=192, num_kv_heads=1), pointwise, 32, 24, 4),
    ]
    published = []
    for size, backbone, head, rank, filters, layers in rows:
        config = Config(
            FlowLm(head, backbone, LookupTable(4000, rank=rank), 64, True),
            replace(
                _MIMI,
                quantizer=Quantizer(32, 128),
                decoder_seanet=Seanet(128, filters, (6, 5, 4), kernel_size=3),
                decoder_transformer=Transformer(128, 4, layers, 384, context=50),
            ),
            replace_characters=_APOSTROPHES | {"–": ",", "—": ","},
            default_eos_threshold=-1.0,
        )
        for tuned, note in ("", "smaller and faster"), ("_refl", "the same, tuned with rewards"):
            name = f"english_{size}{tuned}_2026-10"
            tokenizer = f"languages/{name}/tokenizer.model"
            pinned = _pinned(name, config, "db04 a705 08ff", tokenizer)
            published.append(PublishedModel(name, pinned, f"{size.upper()}; {note}"))
    return published


def _other_languages() -> list[PublishedModel]:
    characters = _APOSTROPHES | dict.fromkeys('"“”„«»()[]', "") | {"–": ","}
    usual, later = "3e82 1e08 4e1e", "2dd9 4e1e 4e1e"
    rows = [  # name, code, default voice, more characters, revisions at 6 and at 24 layers
        ("french", "fr", "estelle", {":": ","}, "3e82 1e08 8843", "3e82 1e08 8843"),
        ("german", "de", "juergen", {"—": ","}, usual, later),
        ("italian", "it", "giovanni", {}, usual, usual),
        ("portuguese", "pt", "rafael", {}, usual, later),
        ("spanish", "es", "lola", {"¡": "", "¿": ""}, usual, later),
        ("dutch", "nl", "daan", {}, usual, later),
    ]
    published = []
    for language, code, voice, more, shallow, deep in rows:
        for name, shape, revisions in (
            (language, _STANDARD, shallow),
            (f"{language}_24l", _DEEP, deep),
        ):
            config = replace(
                shape, replace_characters=characters | more, remove_semicolons=code in ("fr", "de")
            )
            summary = _summary(shape, "larger and slower" if shape is _DEEP else "presets, cloning")
            published.append(
                PublishedModel(name, _pinned(name, config, revisions), summary, code, voice)
            )
    return published


VARIANTS = {variant.name: variant for variant in _english() + _small() + _other_languages()}

# But for tiny's, these were measured by pocket-tts-timestamped (github.com/dpm63).
ALIGNMENT_HEADS = {
    **dict.fromkeys(("english", "english_2026-10", "english_2026-09_2"), "L3H8,L2H0"),
    **dict.fromkeys(("english_2026-09", "english_2026-04", "english_2026-01"), "L3H8,L2H0"),
    **dict.fromkeys(("english_2026-09_24l", "english_2026-04_24l"), "L14H10,L17H11,L15H4"),
    **dict.fromkeys(("english_18m_2026-10", "english_18m_refl_2026-10"), "L2H7,L3H4"),
    **dict.fromkeys(("english_2m_2026-10", "english_2m_refl_2026-10"), "L5H2,L2H2,L3H2"),
    "english_7m_2026-10": "L2H7,L2H5,L5H2",
    "english_7m_refl_2026-10": "L2H7,L2H5",
    "english_drifting_26-09": "L2H15",
    "french": "L3H9",
    "german": "L3H14,L3H9,L3H10",
    "italian": "L3H9,L4H5,L3H10",
    "spanish": "L3H9,L4H2,L4H5,L3H10",
    "portuguese": "L3H9,L4H2,L4H5,L3H14,L3H4",
    "dutch": "L4H5,L3H9,L3H14,L2H0",
    "french_24l": "L17H13,L16H9,L18H5,L17H11",
    "german_24l": "L17H11,L15H4",
    "italian_24l": "L17H13,L13H10,L18H5,L14H10",
    "spanish_24l": "L17H13,L17H11,L18H1",
    "portuguese_24l": "L17H13,L18H1,L20H12",
    "dutch_24l": "L17H13,L17H11",
    "tiny": "L8H1",
}
