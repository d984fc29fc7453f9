import json
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import sonant
from sonant.models import registry
from sonant.models.files import WEIGHTS, Folder
from sonant.weights.tensors import open_tensors
from tests.models.formats import sources
from tests.support.checkpoints import listing_digest
from tests.support.devices import DEVICES, needs_mlx

# Of the names and ranks that mlx-audio 0.6.5 wrote for these checkpoints, less layer numbers.
LISTINGS = {"qwen3": "df0b24784762755f", "lfm2": "cf3c50963cd31f1b", "lfm3": "0bc2f82d8f6ae438"}
_NAMES = {
    "qwen3": {},
    "lfm2": {
        "conformer.": "audio_encoder.",
        "norm_feed_forward1": "ff1_norm",
        "norm_feed_forward2": "ff2_norm",
        "feed_forward1": "ff1",
        "feed_forward2": "ff2",
        "norm_self_att": "attn_norm",
        "norm_conv": "conv_norm",
        "norm_out": "final_norm",
        "batch_norm": "norm",
        **{f"self_attn.linear_{n}": f"attn.{n}_proj" for n in ("q", "k", "v", "out", "pos")},
        "self_attn.pos_bias": "attn.pos_bias",
        "audio_adapter.model": "audio_adapter.layers",
        "depthformer.layers": "audio_head.depthformer.blocks",
        "operator.out_proj": "attn.o_proj",
        "operator.bounded_attention.q_layernorm": "attn.q_norm",
        "operator.bounded_attention.k_layernorm": "attn.k_norm",
        "operator.qkv_proj": "attn.qkv_proj",
    },
    "lfm3": {
        "lfm.model.": "language_model.model.",
        "encoder.lfm.lfm.": "audio_tower.lfm.",
        "encoder.downsample": "audio_tower.downsample",
        "mlp.model.0": "audio_projector.layer_norm",
        "mlp.model.1": "audio_projector.linear_1",
        "mlp.model.3": "audio_projector.linear_2",
        "depth_": "depth_decoder.depth_",
        "depthformer": "depth_decoder",
        "mask_embedding": "depth_decoder.mask_embedding",
    },
}
_DROPPED = {"qwen3": "$^", "lfm2": "loss_weights|offsets|num_batches", "lfm3": "to_logits"}


def as_mlx_names(family, folder):
    arrays = {}
    for name, tensor in open_tensors(folder / WEIGHTS).items():
        if re.search(_DROPPED[family], name):
            continue
        array = np.moveaxis(tensor.read(), 1, -1) if len(tensor.shape) > 2 else tensor.read()
        array = array.squeeze() if re.search(r"pointwise_conv|lin_out", name) else array
        for old, new in _NAMES[family].items():
            name = name.replace(old, new)
        if name.startswith("audio_head"):
            name = name.replace("operator_norm", "attn_norm").replace("feed_forward", "ffn")
        if "qkv_proj" in name:
            parts = np.split(array, [len(array) * 4 // 6, len(array) * 5 // 6])
            arrays |= {name.replace("qkv", n): part for n, part in zip("qkv", parts, strict=True)}
        else:
            arrays[name] = array
    return arrays


def quantized(matrix, bits, group):
    """MLX's three arrays, and the values that they stand for."""
    groups = matrix.reshape(len(matrix), -1, group)
    biases = groups.min(-1, keepdims=True).astype(np.float16)
    scales = (np.ptp(groups, -1, keepdims=True) / (2**bits - 1) + 1e-6).astype(np.float16)
    levels = np.clip(np.rint((groups - biases) / scales), 0, 2**bits - 1).astype(np.uint8)
    digits = np.unpackbits(levels[..., None], -1, bits, "little").reshape(len(matrix), -1)
    packed = np.packbits(digits, -1, "little").view(np.uint32)
    values = levels * scales.astype(np.float32) + biases
    return {"weight": packed, "scales": scales[..., 0], "biases": biases[..., 0]}, values


def write_mlx(family, source, folder, bits=None):
    """Returns the values of the matrices that it quantised."""
    shutil.copytree(source, folder)
    arrays, values = as_mlx_names(family, source), {}
    settings = {"group_size": 32, "bits": bits, "mode": "affine"}
    for name, array in list(arrays.items()):
        layer = name.removesuffix(".weight")
        if bits and layer != name and array.ndim == 2 and array.shape[1] % 32 == 0:
            # Mixed recipes give single layers their own settings.
            own = array.shape[1] % 64 == 0 and re.search("down_proj|w2", name)
            settings |= {layer: {"group_size": 64, "bits": 5}} if own else {}
            parts, values[name] = quantized(array, *((5, 64) if own else (bits, 32)))
            arrays |= {f"{layer}.{part}": stored for part, stored in parts.items()}
    save_file({n: np.ascontiguousarray(a) for n, a in arrays.items()}, folder / WEIGHTS)
    edit_config(folder, {"quantization": settings} if bits else {})
    return values


def edit_config(folder, keys):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize("family", LISTINGS)
def test_an_unquantised_conversion_gives_its_sources_output(family, source, expected, tmp_path):
    ranks = {
        re.sub(r"\.\d+\.", ".N.", name): [array.ndim]
        for name, array in as_mlx_names(family, source(family)).items()
        if "small_to_mtp" not in name  # The recorded talker was the smaller one.
    }
    assert listing_digest(ranks) == LISTINGS[family]
    write_mlx(family, source(family), tmp_path / "mlx")
    audio, heard = sources.outputs(tmp_path / "mlx", family)
    assert np.array_equal(audio, expected(family)[0]) and heard == expected(family)[1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("family", "bits"), [("qwen3", 4), ("lfm2", 6), ("lfm3", 8)])
def test_a_quantised_conversion_is_expanded_and_speaks(family, bits, device, source, tmp_path):
    values = write_mlx(family, source(family), tmp_path / "mlx", bits)
    [tensors], _ = Folder(tmp_path / "mlx").weights(WEIGHTS)
    assert len(values) > 20
    for name, expected in values.items():
        expected = expected.reshape(tensors[name].shape)
        assert np.array_equal(tensors[name].read(), expected)
        assert np.array_equal(tensors[name].read_rows(np.array([3, 0])), expected[[3, 0]])
    with sources.load(tmp_path / "mlx", precision="auto", device=device) as engine:
        assert "int4" not in engine.precision
        assert np.abs(sources.speech(engine, family)).max() > 1e-3


@pytest.mark.parametrize("bits", [pytest.param(n, marks=needs_mlx) for n in (2, 3, 4, 5, 6, 8)])
def test_matrices_equal_mlxs_own(bits, tmp_path):
    import mlx.core as mx

    parts = mx.quantize(mx.random.normal((7, 256), key=mx.random.key(0)), 64, bits)
    names = "m.weight", "m.scales", "m.biases"
    mx.save_safetensors(str(tmp_path / WEIGHTS), dict(zip(names, parts, strict=True)))
    (tmp_path / "config.json").write_text(json.dumps({"quantization": {"group_size": 64}}))
    [tensors], _ = Folder(tmp_path).weights(WEIGHTS)
    assert np.allclose(tensors["m.weight"].read(), mx.dequantize(*parts, 64, bits), 0, 1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group_size": 32, "bits": 4, "mode": "mxfp4"}, "MLX's mxfp4 format"),
        (None, "gives no quantization.group_size"),
        ({"group_size": 24, "bits": 4}, "in groups of 24"),
    ],
)
def test_settings_that_do_not_fit_are_explained(settings, message, source, tmp_path):
    write_mlx("qwen3", source("qwen3"), tmp_path / "mlx", 4)
    edit_config(tmp_path / "mlx", {"quantization": settings})
    with pytest.raises(sonant.ModelError, match=message):
        registry.load_model(tmp_path / "mlx", {})


def test_another_familys_quantised_conversion_is_refused(source, tmp_path):
    folder = shutil.copytree(source("pocket"), tmp_path / "mlx")
    save_file({"flow_lm.linear.weight": np.zeros((2, 8), np.uint32)}, folder / WEIGHTS)
    with pytest.raises(sonant.ModelError, match="only for Qwen3-TTS and LFM"):
        registry.load_model(folder, {})
