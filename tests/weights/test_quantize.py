import numpy as np
import pytest

from sonant.weights.precision import Precision, parse_precision
from sonant.weights.quantize import BLOCK, from_bf16, quantize

BLOCKS = np.random.default_rng(0).standard_t(6, (2000, BLOCK)).astype(np.float32)


def errors(blocks, *arguments):
    levels, scales = quantize(blocks, *arguments)
    return levels * from_bf16(scales)[:, None] - blocks


def test_fitted_int4_scales_beat_scaling_by_the_peak():
    steps = np.take_along_axis(BLOCKS, abs(BLOCKS).argmax(1)[:, None], 1) / -8
    by_peak = np.rint(BLOCKS / steps).clip(-8, 7) * steps - BLOCKS
    assert np.square(errors(BLOCKS, "int4")).sum() < 0.97 * np.square(by_peak).sum()


def test_int4_is_most_exact_where_inputs_are_largest():
    power = np.where(np.arange(BLOCK) == 3, np.float32(1000), np.float32(1))
    told, untold = errors(BLOCKS, "int4", power), errors(BLOCKS, "int4")
    assert np.square(told[:, 3]).sum() < 0.5 * np.square(untold[:, 3]).sum()


@pytest.mark.parametrize(("format", "limit"), [("int4", 0.01), ("int8", 0.005), ("int16", 1e-4)])
@pytest.mark.parametrize("size", [0, 1e-12, 1, -1e12])
def test_blocks_of_one_value_or_one_peak_come_back(format, limit, size):
    blocks = np.stack([np.ones(BLOCK), np.eye(BLOCK)[5]]).astype(np.float32) * np.float32(size)
    assert abs(errors(blocks, format)).max() <= limit * abs(size)


def test_no_int16_dot_product_can_overflow():
    levels, _ = quantize(np.vstack([BLOCKS, np.sign(BLOCKS)]), "int16")
    assert np.linalg.norm(levels.astype(float), axis=1).max() * 32767 < 2**31


def test_the_mixed_level_keeps_the_head_in_8_bits():
    read = parse_precision("int4-mixed,kv=int8", auto="int8", fast_codec="int16")
    assert read == Precision("int4", "int8", "int16", "int8")
