import random

import gguf
import numpy as np
import pytest

from sonant import ModelError
from sonant.weights.gguf import open_gguf
from sonant.weights.quantize import from_bf16, quantize
from tests.models.formats.gguf_files import Type, write_file
from tests.support.measures import relative_error

Value = gguf.GGUFValueType
METADATA = {
    "general.architecture": ("test", Value.STRING),
    "temperature": (0.9, Value.FLOAT32),
    "count": (1 << 40, Value.UINT64),
    "flags": ([True, False], Value.ARRAY, Value.BOOL),
    "tokens": (["a", "", "▁é"], Value.ARRAY, Value.STRING),
}
VALUES = np.random.default_rng(0).standard_normal((3, 5, 256), np.float32)


@pytest.fixture
def path(tmp_path):
    tensors = {"a": (VALUES, "Q8_0"), "b": (VALUES[0, 0], "F32")}
    return write_file(tmp_path / "m.gguf", METADATA, tensors)


def test_metadata_reads_as_it_was_written(path):
    assert open_gguf(path).metadata == {key: entry[0] for key, entry in METADATA.items()}


@pytest.mark.parametrize(
    "kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL"]
)
def test_tensors_equal_the_gguf_packages(kind, tmp_path):
    try:
        data = gguf.quantize(VALUES, Type[kind])
    except NotImplementedError:  # Only C code makes these. Any bytes with finite scales will do.
        shape = gguf.quant_shape_to_byte_shape(VALUES.shape, Type[kind])
        data = np.random.default_rng(0).integers(0, 256, shape, np.uint8) & 0xBB
    tensors = {"cube": (data.view(np.uint8), kind), "row": (data[0, 0].view(np.uint8), kind)}
    read = open_gguf(write_file(tmp_path / "m.gguf", METADATA, tensors)).tensors
    expected = gguf.dequantize(data, Type[kind])
    assert np.array_equal(read["cube"].read(), expected) and expected.any()
    assert np.array_equal(read["cube"].read_rows(np.array([2, 0])), expected[[2, 0]])
    assert np.array_equal(read["row"].read(), expected[0, 0])


@pytest.mark.parametrize(
    ("kind", "format", "limit"), [("Q4_0", "int4", 0.004), ("Q8_0", "int8", 0.006)]
)
def test_packing_at_a_files_own_bits_loses_next_to_nothing(kind, format, limit):
    blocks = gguf.dequantize(gguf.quantize(VALUES, Type[kind]), Type[kind]).reshape(-1, 32)
    levels, scales = quantize(blocks, format)
    assert relative_error(levels * from_bf16(scales)[:, None], blocks) < limit


def test_a_file_cut_anywhere_is_called_truncated(path):
    whole = path.read_bytes()
    for size in (*range(300), len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match=r"m\.gguf is truncated"):
            open_gguf(path)


def test_a_damaged_header_is_read_or_refused_by_name(path):
    whole, chance, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(whole)
        damaged[chance.randrange(300)] = chance.choice([0, 1, 9, 255, chance.randrange(256)])
        path.write_bytes(damaged)
        try:
            with np.errstate(all="ignore"):
                for tensor in open_gguf(path).tensors.values():
                    assert tensor.read().shape == tensor.shape
        except ModelError as error:
            assert "m.gguf" in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("opening", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (b"GGUF\0\0\0\3", "little-endian"),
        (b"GGUF\1\0\0\0", "version 1"),
    ],
)
def test_other_files_are_named(opening, message, path):
    path.write_bytes(opening + path.read_bytes()[len(opening) :])
    with pytest.raises(ModelError, match=message):
        open_gguf(path)
