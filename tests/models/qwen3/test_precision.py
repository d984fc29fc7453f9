import numpy as np
import pytest

import sonant
from sonant.backends.reference.interpreter import Interpreter
from sonant.diagnostics.accuracy import compare_with_fp32
from tests.models.qwen3.checkpoints import write_checkpoint
from tests.support.devices import DEVICES

PREDICTOR = "talker.code_predictor"
MLP = f"{PREDICTOR}.model.layers.1.mlp"


@pytest.fixture(scope="module", params=[1, 1e-5], ids=["passed on", "scaled away"])
def outlier(request, tmp_path_factory):
    """Real weights take one input of the predictor's down projection past fp16's range. Here a
    steady channel drives one there, in a predictor of the published depth and MLP width."""

    def plant(arrays):
        arrays[f"{PREDICTOR}.small_to_mtp_projection.bias"][0] = 4
        for name in ("gate", "up"):
            arrays[f"{MLP}.{name}_proj.weight"][7] = 250 * (np.arange(64) == 0)
        arrays[f"{MLP}.down_proj.weight"][:, 7] *= request.param

    folder, shape = tmp_path_factory.mktemp("outlier"), {"num_hidden_layers": 5}
    return write_checkpoint(folder, "1.7b-custom-voice", plant, intermediate_size=3072, **shape)


def test_the_planted_outlier_reaches_1e5(outlier, monkeypatch):
    peaks, linear = [], Interpreter._linear

    def watched(interpreter, op):
        if op.weight.name == f"{MLP}.down_proj":
            peaks.append(abs(interpreter.values[op.x]).max())
        return linear(interpreter, op)

    monkeypatch.setattr(Interpreter, "_linear", watched)
    sonant.load(outlier, device="reference", precision="fp32").close()
    assert np.median(peaks) > 1e5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "limit"), [("bf16", 0.03), ("int8", 0.05), ("int4", 1)])
def test_an_outlier_leaves_errors_within_their_limits(precision, limit, device, outlier):
    with sonant.load(outlier, device=device, precision=precision, kv_memory_mb=100) as engine:
        errors = {part.part: part.error for part in compare_with_fp32(engine, 4)}
        assert np.isfinite(engine.generate("Hello.", max_frames=4, raw=True).audio).all()
    assert 0 < errors["head"] < limit
    assert 0 < errors["backbone"] < limit
    assert errors["codec"] < 10 ** (-35 / 20)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layers", ["model", "code_predictor.model"])
def test_an_overflow_is_an_error_and_not_noise(layers, device, tmp_path):
    def overflow(arrays):
        arrays[f"talker.{layers}.layers.0.post_attention_layernorm.weight"] *= 1e30

    folder = write_checkpoint(tmp_path, "0.6b-custom-voice", overflow)
    with pytest.raises(sonant.GenerationError, match="NaN or infinite"):
        sonant.load(folder, device=device, kv_memory_mb=100)


@pytest.mark.parametrize(("precision", "codec"), [("auto", "int16"), ("int8,codec=fp32", "fp32")])
def test_on_a_cpu_the_codec_has_16_bits_unless_told_otherwise(precision, codec, outlier):
    with sonant.load(outlier, device="cpu", precision=precision) as engine:
        assert f"head=int8,codec={codec}" in engine.precision
