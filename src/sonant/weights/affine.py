"""MLX's quantised matrices: packed levels in `weight`, and each group's `scales` and `biases`."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from sonant.arrays import Array, Floats
from sonant.errors import ModelError
from sonant.weights.tensors import StoredTensor
from sonant.weights.views import RowwiseTensor, Tensor

_BITS = (2, 3, 4, 5, 6, 8)


def dequantized(
    stored: Mapping[str, StoredTensor], read_settings: Callable[[], object]
) -> dict[str, Tensor]:
    """The settings are the `quantization` of config.json, with any entries for single layers."""
    tensors: dict[str, Tensor] = dict(stored)
    settings = cache(read_settings)
    for name, packed in stored.items():
        layer = name.removesuffix(".weight")
        if packed.dtype == "U32" and (scales := stored.get(f"{layer}.scales")):
            group = _group_size(settings(), layer, packed)
            tensors[name] = _matrix(name, packed, scales, stored.get(f"{layer}.biases"), group)
            del tensors[f"{layer}.scales"], tensors[f"{layer}.biases"]
    return tensors


def _group_size(settings: Any, layer: str, packed: StoredTensor) -> int:
    settings = settings if isinstance(settings, dict) else {}
    if isinstance(own := settings.get(layer), dict):
        settings = settings | own
    if (mode := settings.get("mode", "affine")) != "affine":
        raise ModelError(
            f"{packed.path} is in MLX's {mode!s:.20} format; sonant reads the affine one, "
            "which has names such as 4bit and 8bit"
        )
    if not isinstance(group := settings.get("group_size"), int) or group < 1:
        raise ModelError(
            f"{packed.path} is quantised, but config.json gives no quantization.group_size; "
            "use the config that belongs with these weights"
        )
    return group


def _matrix(
    name: str, packed: StoredTensor, scales: StoredTensor, biases: StoredTensor | None, group: int
) -> Tensor:
    rows, groups = scales.shape if len(scales.shape) == 2 else (0, 0)
    bits = next((b for b in _BITS if packed.shape == (rows, groups * group * b / 32)), None)
    if not bits or not biases or biases.shape != scales.shape:
        raise ModelError(
            f"{packed.path} does not store {name} in groups of {group}; "
            "use the config that belongs with these weights"
        )

    def expand(indices: Array) -> Floats:
        levels = _unpack(packed.raw_rows(indices).view(np.uint8), bits)
        values = levels.reshape(*np.shape(indices), groups, group).astype(np.float32)
        values *= scales.read_rows(indices)[..., None]
        values += biases.read_rows(indices)[..., None]
        return values.reshape(*np.shape(indices), groups * group)

    return RowwiseTensor((rows, groups * group), expand)


def _unpack(data: Array, bits: int) -> Array:
    """Levels lie end to end, lowest bit first, so at 3, 5 and 6 bits some straddle two bytes."""
    common = math.gcd(bits, 8)
    runs = data.reshape(-1, bits // common)  # The shortest that hold whole levels.
    levels = np.empty((len(runs), 8 // common), np.uint8)
    for index in range(levels.shape[1]):
        byte, shift = divmod(index * bits, 8)
        level = runs[:, byte] >> shift
        if shift + bits > 8:
            level |= runs[:, byte + 1] << (8 - shift)
        levels[:, index] = level & ((1 << bits) - 1)
    return levels
