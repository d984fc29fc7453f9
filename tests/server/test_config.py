import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from sonant.cli import commands
from sonant.cli.serve import serve
from sonant.server.config import Config, _normalised

FILE = """
host = "127.0.0.1"
max-wait = 3
max_queue = 5
drain = 7
allow-origin = "HTTPS://Friend.example/"
alias = { nova = "john", ash = "john" }
speed = 1.5
voice = "clips/me.wav"
pronunciations = "words.txt"

[models.french]
model = "pocket-tts:french"
precision = "bf16"
ref-text = "Bonjour."

[models.english]
model = "tiny"
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the settings that `sonant serve` would run with, or else what it printed."""
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "me.wav").touch()
    (tmp_path / "words.txt").write_text("SQL = sequel")

    def run(*flags, text=None, **variables):
        served = []
        for module in ("running", "workers"):
            monkeypatch.setattr(f"sonant.server.{module}.run", lambda s, _: served.append(s))
        if text is not None:
            (tmp_path / "sonant.toml").write_bytes(
                text if isinstance(text, bytes) else text.encode()
            )
            variables["SONANT_CONFIG"] = str(tmp_path / "sonant.toml")
        ran = CliRunner().invoke(commands, ["serve", "--port", "0", *flags], env=variables)
        return served[0] if served else ran.output

    return run


def test_flags_override_variables_which_override_the_file(run):
    variables = {"SONANT_MAX_WAIT": "2", "SONANT_MAX_QUEUE": "4", "SONANT_ALLOW_HOST": "a B"}
    settings = run("--max-wait", "1", "--alias", "ash=lj", text=FILE, **variables)
    assert (settings.max_wait, settings.max_queue, settings.drain) == (1, 4, 7)
    assert (settings.allow_hosts, settings.allow_origins) == (
        ["a", "b"],
        ["https://friend.example"],
    )
    assert settings.aliases == {"nova": "john", "ash": "lj"}


def test_the_last_model_is_the_default_and_alone_gets_the_voice(run, tmp_path):
    english, french = run(text=FILE).models
    assert (english.name, english.preload, french.preload) == ("english", True, False)
    assert english.defaults["voice"] == str(tmp_path / "clips" / "me.wav")
    shared = {"speed": 1.5, "pronunciations": english.defaults["pronunciations"]}
    assert (french.defaults, french.source.precision) == (shared | {"ref_text": "Bonjour."}, "bf16")
    names = [spec.given_as for spec in run("-m", "other", "-m", "french", text=FILE).models]
    assert names == ["pocket-tts:french", "tiny", "other"]
    assert [spec.given_as for spec in run(SONANT_MODEL="a b").models] == ["b", "a"]


def test_every_flag_is_a_key(run):
    flags = {max(each.opts, key=len)[2:]: None for each in serve.params if each.expose_value}
    assert _normalised(flags).keys() - {"config"} <= Config.model_fields.keys()


def test_the_port_that_kubernetes_sets_is_ignored(monkeypatch):
    monkeypatch.setenv("SONANT_PORT", "tcp://192.0.2.1:8000")
    assert serve.make_context("serve", []).params["port"] == 8000


def test_a_file_from_notepad_is_read(run):
    assert run(text=FILE.replace("\n", "\r\n").encode("utf-8-sig")).drain == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_wiat = 1", "sonant.toml: max_wiat: .* did you mean max_wait"),
        ("[voices.a]\nsped = 2", "voices.a.sped: .* did you mean speed"),
        ("[voices.a]\nspeed = 9", "voices.a: speed must be"),
        ("[models.a]\nlanguage = 'Klingon'", "models.a: unknown language"),
        ("[[models]]\nmodel = 'tiny'", "models: .* dictionary"),
        ("workers = 0", "workers: .* greater than"),
        ("wyoming = 'home'", "HOST:PORT"),
        ("zeroconf = true", "--zeroconf needs"),
        ("host = localhost", "not TOML.* line 1"),
        ("host = 'é'".encode("utf-16"), "not TOML in UTF-8"),
    ],
)
def test_a_mistake_is_named(run, text, cause):
    assert re.search(cause, run(text=text))


def test_the_manuals_example_is_valid(run):
    manual = (Path(__file__).parents[2] / "docs" / "server.md").read_text()
    settings = run(text=re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    assert len(settings.models) > 1 and settings.profiles
