import json
import random
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest

import sonant
from sonant.models import registry
from sonant.models.gguf import GgufModel
from sonant.models.pocket.from_gguf import read_gguf as read_pocket
from sonant.models.tokenizing import SentencePieceTokenizer
from sonant.weights.checkpoint import random_tensor
from sonant.weights.gguf import open_gguf
from tests.models.formats import sources
from tests.models.formats.gguf_files import arrays, write_file, write_gguf
from tests.models.pocket.cases import CLIP, RECORDED, TEXTS
from tests.support.devices import DEVICES
from tests.support.hub import StandInHub
from tests.support.measures import decibels

Value = gguf.GGUFValueType


def drop(tensors, *starts):
    for name in [name for name in tensors if name.startswith(starts)]:
        del tensors[name]


@pytest.mark.parametrize("family", sources.WRITERS)
def test_an_unquantised_model_gives_its_sources_output(family, converted, expected):
    audio, heard = sources.outputs(converted(family, "F32"), family)
    assert decibels(audio, expected(family)[0]) > 80
    assert heard == expected(family)[1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_a_quantised_model_keeps_at_least_its_bits(kind, device, converted, expected):
    with sources.load(converted("pocket", kind), precision="auto", device=device) as engine:
        assert "int4" not in engine.precision
        ratio = decibels(sources.speech(engine, "pocket"), expected("pocket")[0])
    assert ratio > {"Q8_0": 25, "Q4_0": 8}[kind]


def test_a_vocoder_that_holds_the_detokenizer_needs_no_fourth_file(source, expected, tmp_path):
    codec = {n[6:]: a for n, a in arrays("lfm2", source("lfm2")).items() if n.startswith("codec.")}

    def change(prefix, metadata, tensors):
        if prefix == "vocoder-":
            tensors |= {name: (array.squeeze(), "F32") for name, array in codec.items()}

    main = write_gguf("lfm2", source("lfm2"), tmp_path, change=change)
    main.with_name(f"tokenizer-{main.name}").unlink()
    assert decibels(sources.outputs(main, "lfm2")[0], expected("lfm2")[0]) > 80


def test_the_japanese_set_is_known_by_its_blocks(source, tmp_path):
    def change(prefix, metadata, tensors):
        metadata["interleaved_n_audio"] = 9, Value.UINT32

    main = write_gguf("lfm2", source("lfm2"), tmp_path, "Q8_0", change=change)
    assert list(registry.load_model(main, {}).languages) == ["ja"]


def test_pocket_takes_its_presets_and_its_variants_rules(source, tmp_path):
    def change(prefix, metadata, tensors):
        if prefix:
            metadata["clip.gen.audio.model_variant"] = "german", Value.STRING
            drop(tensors, "a.seanet", "a.blk", "a.downsample", "a.speaker_proj")
            for name in "alba", "juergen":
                tensors[f"voice.{name}"] = random_tensor(name, (9, 128)), "F32"

    main = write_gguf("pocket", source("pocket"), tmp_path, change=change)
    with sources.load(main) as engine:
        assert (engine.voices, engine.languages) == (("alba", "juergen"), ("de",))
        default, juergen, alba = (
            engine.generate(text, voice=voice, max_frames=2, seed=0, raw=True).audio
            for text, voice in [("„Ja“; so", None), ("Ja, so", "juergen"), ("Ja, so", "alba")]
        )
        assert np.array_equal(default, juergen) and not np.array_equal(default, alba)
        with pytest.raises(sonant.VoiceError, match="cannot clone"):
            engine.generate("Ja.", voice=CLIP)


def test_pockets_vocabulary_gives_sentencepieces_tokens(converted):
    ours = read_pocket(registry.locate(converted("pocket"))).tokenizer
    upstream = SentencePieceTokenizer(RECORDED / "tokenizer.model")
    for text in (*TEXTS, "  two  spaces ", "\ttab"):
        ids = upstream.encode(text)
        assert ours.encode(text) == ids
        assert ours.decode(ids) == upstream.decode(ids)


def test_a_fine_tunes_speaker_is_found_among_the_tokens(source, tmp_path):
    def change(prefix, metadata, tensors):
        if not prefix:
            tokens, *types = metadata["tokenizer.ggml.tokens"]
            named = [token.replace("codec_3000|", "spk_my_voice|") for token in tokens]
            metadata["tokenizer.ggml.tokens"] = named, *types

    with sources.load(write_gguf("qwen3", source("qwen3"), tmp_path, change=change)) as engine:
        assert engine.voices == ("my_voice",)
        assert engine.generate("Hi.", max_frames=2, raw=True).stats.frames == 2


def test_an_older_mmproj_clones_by_the_speaker_vector(source, tmp_path, caplog):
    def change(prefix, metadata, tensors):
        drop(tensors, "a.gen.enc.", "a.seanet.", "a.downsample.")

    with sources.load(write_gguf("qwen3", source("qwen3"), tmp_path, change=change)) as engine:
        audio = sources.speech(engine, "qwen3")
    assert "clones without the transcript" in caplog.text
    with sources.load(source("qwen3")) as engine:
        assert decibels(audio, sources.speech(engine, "qwen3", ref_text=None)) > 80


def chosen(files, wanted=None):
    """The main file's name and its mmproj's."""
    asked = []

    def path(name):
        asked.append(name)
        return Path(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sonant.models.gguf.open_gguf", lambda path: type("File", (), {"path": path}))
        GgufModel.choose("here", files.split(), path, wanted).companion("mmproj")
    return " ".join(asked)


QWEN = "Qwen3-TTS-12Hz-1.7B-Base"
REPOSITORY = f"README.md {QWEN}-Q4_K_M.gguf {QWEN}-Q8_0.gguf {QWEN}-bf16.gguf "
REPOSITORY += f"mmproj-{QWEN}-Q8_0.gguf mmproj-{QWEN}-bf16.gguf"


@pytest.mark.parametrize(
    ("files", "wanted", "choice"),
    [
        (REPOSITORY, None, f"{QWEN}-Q8_0.gguf mmproj-{QWEN}-Q8_0.gguf"),
        (REPOSITORY, "q4_k_m", f"{QWEN}-Q4_K_M.gguf mmproj-{QWEN}-Q8_0.gguf"),
        (REPOSITORY, "BF16", f"{QWEN}-bf16.gguf mmproj-{QWEN}-bf16.gguf"),
        (REPOSITORY, f"mmproj-{QWEN}-bf16.gguf", f"{QWEN}-bf16.gguf mmproj-{QWEN}-bf16.gguf"),
        (
            "m.Q4_0.gguf m.Q6_K.gguf m.IQ2_XS.gguf m.mmproj-f16.gguf",
            None,
            "m.Q6_K.gguf m.mmproj-f16.gguf",
        ),
        (
            "mine.GGUF ._mine.GGUF mmproj-F32.gguf mmproj-F16.gguf",
            None,
            "mine.GGUF mmproj-F16.gguf",
        ),
        ("a.gguf b.gguf mmproj-a.gguf mmproj-b.gguf", "b.gguf", "b.gguf mmproj-b.gguf"),
        ("Q8_0/m-Q8_0.gguf F16/m-F16.gguf mmproj-m.gguf", None, "Q8_0/m-Q8_0.gguf mmproj-m.gguf"),
    ],
)
def test_the_choice_among_files(files, wanted, choice):
    assert chosen(files, wanted) == choice


@pytest.mark.parametrize(
    ("files", "wanted", "message"),
    [
        (REPOSITORY, "Q5_K_M", "no Q5_K_M file; choose from BF16, Q4_K_M, Q8_0"),
        ("a-Q8_0.gguf b-Q8_0.gguf mmproj-a-Q8_0.gguf", None, "several GGUF models; name one"),
        ("a.gguf b.gguf mmproj-a.gguf", "b.gguf", "needs its companion mmproj-b.gguf"),
        ("mmproj-a.gguf", None, "only the companion mmproj-a.gguf"),
        ("m-00001-of-00002.gguf m-00002-of-00002.gguf", None, "llama-gguf-split"),
        ("qwen-talker-0.6b-base-Q8_0.gguf qwen-talker-1.7b-base-Q8_0.gguf", None, "qwentts.cpp"),
    ],
)
def test_a_choice_that_cannot_be_made_is_explained(files, wanted, message):
    with pytest.raises(sonant.ModelError, match=message):
        chosen(files, wanted)


@pytest.mark.parametrize(
    ("architecture", "key", "message"),
    [
        ("qwen3-tts", "qwen3-tts.model_size", "layout of qwentts.cpp"),
        ("pocket", "pocket.layers", "layout of daScript"),
        ("llama", "llama.block_count", "architecture 'llama'"),
        ("clip", "clip.has_audio_encoder", "is an mmproj"),
        ("lfm2", "lfm2.block_count", "needs its companion mmproj-renamed.gguf"),
    ],
)
def test_other_layouts_are_refused_by_name(architecture, key, message, tmp_path):
    metadata = {"general.architecture": (architecture,), key: (1, Value.UINT32)}
    with pytest.raises(sonant.ModelError, match=message):
        registry.load_model(write_file(tmp_path / "renamed.gguf", metadata, {}), {})


def test_another_models_mmproj_is_refused(converted, tmp_path):
    main = shutil.copy(converted("pocket"), tmp_path)
    shutil.copy(converted("qwen3").with_name("mmproj-model-Q8_0.gguf"), tmp_path)
    with pytest.raises(sonant.ModelError, match="holds no pockettts_gen model"):
        registry.load_model(main, {})


def test_a_folder_loads_its_original_unless_a_quantisation_is_named(source, converted, tmp_path):
    folder = shutil.copytree(source("pocket"), tmp_path / "both")
    shutil.copytree(converted("pocket").parent, folder, dirs_exist_ok=True)
    assert registry.locate(folder) == folder
    (folder / "model.safetensors").rename(folder / "czech.safetensors")
    assert registry.locate(folder) == folder
    assert registry.locate(f"{folder}:q8_0").main.path == folder / "model-Q8_0.gguf"
    with pytest.raises(sonant.ModelError, match="is one file"):
        registry.locate(f"{folder}/model-Q8_0.gguf:Q4_0")
    with pytest.raises(sonant.ModelError, match="does not exist"):
        registry.locate("models/gone.gguf")


@pytest.mark.parametrize(
    "family", ["pocket", "qwen3", "lfm2", pytest.param("lfm3", marks=pytest.mark.accept)]
)
def test_a_file_with_a_key_or_a_tensor_amiss_loads_or_is_explained(family, converted, monkeypatch):
    files = {path: open_gguf(path) for path in converted(family).parent.iterdir()}
    monkeypatch.setattr("sonant.models.gguf.open_gguf", files.__getitem__)
    chance, refused = random.Random(0), 0
    for _ in range(15 if family == "lfm3" else 30):
        file = chance.choice(sorted(files.values(), key=lambda file: file.path))
        part = chance.choice([file.metadata, file.tensors])
        name, whole = chance.choice(sorted(part)), dict(part)
        others = [0, "x", [], [1.5]] if part is file.metadata else list(part.values())
        part[name] = chance.choice(others)
        if chance.random() < 0.4:
            del part[name]
        try:
            registry.load_model(converted(family), {})
        except sonant.ModelError as error:
            assert "model-Q8_0.gguf" in str(error)
            refused += 1
        part |= whole
    assert refused > 3


@pytest.mark.accept
def test_a_repository_gives_only_the_chosen_files_and_then_works_offline(converted, tmp_path):
    with StandInHub(tmp_path / "hf") as hub:
        for kind in "F32", "Q8_0", "Q4_0":
            hub.add_folder("a/b-GGUF", converted("pocket", kind).parent)

        def downloads(model, **environment):
            hub.requests.clear()
            output = "-o", tmp_path / "a.wav", "--max-frames", 2, "--device", "cpu", "--json"
            run = hub.sonant("say", "Hi.", "-m", model, "-v", CLIP, *output, **environment)
            assert run.returncode == 0, run.stderr
            assert json.loads(run.stdout)["frames"] == 2
            return {Path(p).name for verb, p in hub.requests if verb == "GET" and ".gguf" in p}

        assert downloads("a/b-GGUF") == {"model-Q8_0.gguf", "mmproj-model-Q8_0.gguf"}
        address = "hf://a/b-GGUF/model-Q4_0.gguf"
        assert downloads(address) == {"model-Q4_0.gguf", "mmproj-model-Q4_0.gguf"}
        assert downloads("a/b-GGUF:Q4_0", HF_HUB_OFFLINE="1") == set()
