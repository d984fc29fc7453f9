"""The same tokens and codes as upstream's code and its port, and the same sound."""

import shutil

import numpy as np
import pytest

import sonant
from sonant.audio.recordings import Recording
from sonant.engine.introspection import client_of, model_of, prepare
from sonant.models.lfm.lfm2.config import MIMI_FILE
from tests.models.lfm import checkpoints
from tests.models.lfm.cases import CASES, CHAT, LOGIT_STRIDE, STRIDE, tone
from tests.support.devices import DEVICES
from tests.support.measures import decibels

pytestmark = pytest.mark.parametrize("device", DEVICES)
GREEDY = {"temperature": 0, "seed": 0}


def run(engine, case):
    """The audio, if the task makes any."""
    clip = tone(*case.clip) if case.clip else None
    if case.task == "speech":
        settings = {"raw": True, "max_frames": case.steps, **GREEDY, **case.options}
        return engine.generate(case.text, **settings).audio
    if case.task == "transcription":
        engine.transcribe(clip, **case.options)
        return None
    system = None if case.system == CHAT else case.system
    chat = engine.conversation(system, mode=case.task, max_steps=case.steps, **GREEDY)
    list(reply := chat.send(case.text, audio=clip))
    return reply.audio


@pytest.mark.parametrize("case", CASES, ids=str)
def test_tokens_codes_and_sound(engines, script, device, case):
    engine, recorded = engines(case.generation, device), np.load(case.path)
    script.forced, script.steps = case.script, []
    audio = run(engine, case)
    steps = script.steps[: case.steps]
    assert [len(step) > 1 for step in steps] == recorded["kinds"].tolist()
    assert [step[0] for step in steps if len(step) == 1] == recorded["tokens"].tolist()
    assert [step.tolist() for step in steps if len(step) > 1] == recorded["codes"].tolist()
    if audio is not None:
        assert len(audio) == recorded["samples"]
        assert decibels(audio[::STRIDE], recorded["pcm"]) > 60


@pytest.mark.parametrize("case", [case for case in CASES if case.task == "transcription"], ids=str)
def test_transcripts_and_heard_rows(engines, device, case):
    engine, recorded = engines(case.generation, device), np.load(case.path)
    clip = tone(*case.clip)
    expected = engine.backbone().decode(recorded["tokens"]).strip()
    assert engine.transcribe(clip, **case.options).text.startswith(expected)

    dialogue = model_of(engine).dialogue
    heard = dialogue.hear(Recording(*clip, "tone"), client_of(engine).encode)
    opening, prompt, _ = dialogue.transcription(heard, case.options.get("language"))
    assert decibels(np.concatenate([opening, prompt]), recorded["prompt"]) > 80


@pytest.mark.parametrize("case", [case for case in CASES if case.name == "chat"], ids=str)
def test_the_step_api(engines, device, case):
    backbone, recorded = engines(case.generation, device).backbone(), np.load(case.path)
    rows = recorded["prompt"]
    backbone.prefill([0] * (len(rows) - 1), rows[:-1])
    hidden = backbone.step(rows[-1])
    assert decibels(hidden, recorded["hidden"]) > 80
    assert decibels(backbone.logits(hidden)[::LOGIT_STRIDE], recorded["logits"]) > 80


def test_the_original_decodes_with_mimi(folder, tmp_path, device):
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        shutil.copy(folder(2) / name, tmp_path)
    checkpoints.write_mimi(tmp_path / MIMI_FILE)
    case = CASES[0]
    with (
        checkpoints.narrow_mimi(),
        sonant.load(tmp_path, device=device, precision="fp32", max_requests=1) as engine,
        pytest.MonkeyPatch.context() as patch,
    ):
        talk = model_of(engine).dialogue
        described = talk.speech_system("", prepare(engine, request("Warm.")).params, None)
        assert (engine.voices, described) == ((), "Perform TTS.\nUse the following voice: Warm.")
        patch.setattr(talk, "speech_system", lambda *_: case.system)
        assert decibels(run(engine, case)[::STRIDE], np.load(case.path)["mimi_pcm"]) > 60


def request(instruction):
    return sonant.Request("", instruction=instruction)
