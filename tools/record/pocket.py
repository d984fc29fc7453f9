"""Records upstream's outputs for tests/models/pocket.

In an environment with `pocket-tts==4.0.1` and `tokenizers<1`, from the repository's root:

    PYTHONPATH=src:. python tools/record/pocket.py [CASE ...]

Upstream's package is given sonant's noise, so that sampled takes can be compared too.
"""

import io
import json
import math
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import sentencepiece
import torch
import yaml
from pocket_tts import TTSModel, export_model_state
from pocket_tts.models.text_chunking import prepare_text_prompt, split_into_best_sentences
from pocket_tts.modules.text_conditioner import LUTConditioner
from pocket_tts.utils.config import CONFIGS_DIR, load_config

from sonant.models import draws
from sonant.models.base import Model
from tests.models.pocket import cases

_TEXT_VARIANTS = ("english", "english_2026-01", "french", "spanish")


def train_tokenizer():
    """Set up like the published one, and filled out to its 4,000 pieces."""
    model, learned = io.BytesIO(), 330
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([cases.TEXT, cases.STORY, "Wait... no: one; two, three?!"] * 20),
        model_writer=model,
        vocab_size=4000,
        user_defined_symbols=[f"\ue000{i}" for i in range(4000 - learned)],
        byte_fallback=True,
        pad_id=3,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        character_coverage=1.0,
        minloglevel=2,
    )
    (cases.RECORDED / "tokenizer.model").write_bytes(model.getvalue())


def load(case, folder, temperature):
    config = case.narrow_config()
    if case.variant:
        config = yaml.safe_load((CONFIGS_DIR / f"{case.variant}.yaml").read_text())
        del config["weights_path_without_voice_cloning"]
    table = config["flow_lm"]["lookup_table"]
    kind = "model" if table["tokenizer"] == "sentencepiece" else "json"
    table["tokenizer_path"] = str(folder / f"tokenizer.{kind}")
    config["weights_path"] = str(folder / "model.safetensors")
    (located := folder.parent / "located.yaml").write_text(yaml.safe_dump(config))
    model = TTSModel.load_model(
        config=located,
        temp=temperature,
        sampler_decode_steps=case.settings.get("flow_steps", 1),
        eos_threshold=case.settings["eos_threshold"],
    )
    if case.frames:
        model._estimate_max_gen_len = lambda _tokens: case.frames
    return model


def speak(case, model, voice, temperature):
    step, pieces = model._run_flow_lm_and_increment_step, []

    def with_our_noise(**inputs):
        if "text_tokens" in inputs:
            seed, clamp = (
                Model.piece_seed(None, cases.SEED, len(pieces)),
                case.options.get("noise_clamp"),
            )
            pieces.append(
                iter(next(draws.normal_blocks(seed, 32, math.sqrt(temperature), clamp, 1000)))
            )
            return step(**inputs)
        noise = torch.from_numpy(next(pieces[-1]))
        with mock.patch("torch.nn.init.normal_", lambda tensor, **_: tensor.copy_(noise)):
            return step(**inputs)

    model._run_flow_lm_and_increment_step = with_our_noise
    return model.generate_audio(voice, case.text).numpy()


def record(name):
    case, outputs = cases.CASES[name], {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = case.write(Path(scratch))
        for temperature in cases.TEMPERATURES:
            model = load(case, folder, temperature)
            voice = model.get_state_for_audio_prompt(cases.CLIP)
            outputs[str(temperature)] = speak(case, model, voice, temperature)[:: cases.THINNING]
    if name == "lsd":
        export_model_state(voice, cases.RECORDED / "voice.safetensors")
    np.savez(cases.RECORDED / f"{name}.npz", **outputs)
    print(name, {key: len(audio) * cases.THINNING / 1920 for key, audio in outputs.items()})


def record_pieces():
    path = str(cases.RECORDED / "tokenizer.model")
    tokenizer, recorded = LUTConditioner(4000, path, 8, 8, "sentencepiece").tokenizer, {}
    for variant in _TEXT_VARIANTS:
        config = load_config(CONFIGS_DIR / f"{variant}.yaml")
        rules = config.pad_with_spaces_for_short_inputs, config.remove_semicolons, True, True
        rules += (config.replace_characters,)
        recorded[variant] = [
            [prepare_text_prompt(piece, *rules)[0] for piece in pieces]
            for pieces in (split_into_best_sentences(tokenizer, t, 50, *rules) for t in cases.TEXTS)
        ]
    (cases.RECORDED / "pieces.json").write_text(json.dumps(recorded, ensure_ascii=False, indent=1))


if __name__ == "__main__":
    if not (cases.RECORDED / "tokenizer.model").exists():
        train_tokenizer()
    record_pieces()
    for name in sys.argv[1:] or cases.CASES:
        record(name)
