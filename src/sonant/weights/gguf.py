"""Reading GGUF files, llama.cpp's container for metadata and quantised tensors.

The `gguf` package expands the quantised types. Its reader is not used, because it takes seconds
over a vocabulary. Importing it takes 0.17 s, so the usual type, Q8_0, is expanded here.
"""

import math
import mmap
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sonant.arrays import Array, Floats
from sonant.errors import ModelError
from sonant.weights.tensors import StoredTensor, refuse_lfs_pointer, require_size
from sonant.weights.views import RowwiseTensor, Tensor, reshaped

_T = TypeVar("_T")
_MAGIC, _VERSIONS = b"GGUF", (2, 3)
# A metadata type's number is its index here.
_VALUE_TYPES = ("B", "b", "H", "h", "I", "i", "f", "?", "string", "array", "Q", "q", "d")
_FLOAT_TYPES = {0: "F32", 1: "F16", 28: "F64", 30: "BF16"}
_Q8_0 = 8
_Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("levels", "i1", 32)])
_MOST_AXES = 4


@dataclass(frozen=True)
class GgufFile:
    """Shapes are in PyTorch's order, outermost axis first. Lookups raise ModelError."""

    path: Path
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Tensor]

    @property
    def architecture(self) -> str:
        return self.value("general.architecture", str, "")

    def value(self, key: str, kind: type[_T], default: _T | None = None) -> _T:
        value = self.metadata.get(key, default)
        if not isinstance(value, kind):
            raise self.incomplete(f"key {key}")
        return value

    def values(self, key: str, kind: type[_T]) -> list[_T]:
        values = self.value(key, list)
        if not values or not isinstance(values[0], kind):
            raise self.incomplete(f"key {key}")
        return values

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise self.incomplete(f"tensor {name}")
        return self.tensors[name]

    def size(self, name: str, axis: int = 0) -> int:
        shape = self.tensor(name).shape
        if not -len(shape) <= axis < len(shape):
            raise self.incomplete(f"tensor {name}")
        return shape[axis]

    def count(self, template: str) -> int:
        """How many tensors the template names, with 0, 1, 2 and so on for its `{}`."""
        return next(
            i for i in range(len(self.tensors) + 1) if template.format(i) not in self.tensors
        )

    def incomplete(self, what: str) -> ModelError:
        return ModelError(f"{self.path} has no usable {what}; download or convert it again")


def open_gguf(path: Path) -> GgufFile:
    try:
        with path.open("rb") as file:
            size, opening = path.stat().st_size, file.read(9)
            refuse_lfs_pointer(path, opening)
            if not _MAGIC.startswith(opening[:4]):
                raise ModelError(f"{path} is not a GGUF file; download it again")
            require_size(path, size, len(_MAGIC))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse(_Header(path, data))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, IndexError) as error:
        raise ModelError(f"{path} has a damaged header; download it again") from error


class _Header:
    """Reads the header's values in order."""

    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self.path, self.size, self.position = path, len(data), len(_MAGIC)
        self._data = data

    def numbers(self, code: str, count: int) -> list[Any]:
        data = self._take(count * struct.calcsize(f"<{code}"))
        return list(struct.unpack(f"<{count}{code}", data))

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def strings(self, count: int) -> list[str]:
        """One tight loop, since a vocabulary has 300,000 of them."""
        require_size(self.path, self.size, self.position + 8 * count)
        data, end, length_at, strings = (
            self._data,
            self.position,
            struct.Struct("<Q").unpack_from,
            [],
        )
        try:
            for _ in range(count):
                start = end + 8
                end = start + length_at(data, end)[0]
                if end > self.size:
                    break
                strings.append(data[start:end].decode(errors="replace"))
        except struct.error:
            end += 8
        require_size(self.path, self.size, end)
        self.position = end
        return strings

    def value(self) -> Any:
        kind = _VALUE_TYPES[self.number("I")]
        if kind == "array":
            kind, count = _VALUE_TYPES[self.number("I")], self.number("Q")
            if kind == "array":
                raise ValueError("no speech model nests arrays")
            return self.strings(count) if kind == "string" else self.numbers(kind, count)
        if kind == "f":  # As it was written: 0.9, and not 0.899999976.
            return float(str(np.float32(self.number(kind))))
        return self.strings(1)[0] if kind == "string" else self.number(kind)

    def _take(self, count: int) -> bytes:
        self.position += count
        require_size(self.path, self.size, self.position)
        return self._data[self.position - count : self.position]


def _parse(header: _Header) -> GgufFile:
    path = header.path
    if (version := header.number("I")) not in _VERSIONS:
        raise ModelError(
            f"{path} has GGUF version {version}; sonant reads little-endian files of version 2 or 3"
        )
    tensor_count, key_count = header.numbers("Q", 2)
    metadata = {header.strings(1)[0]: header.value() for _ in range(key_count)}
    entries = []
    for _ in range(tensor_count):
        name, axes = header.strings(1)[0], header.number("I")
        if not 0 < axes <= _MOST_AXES or 0 in (shape := tuple(header.numbers("Q", axes)[::-1])):
            raise ValueError(name)
        entries.append((name, shape, header.number("I"), header.number("Q")))
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError(alignment)
    start, tensors, end = header.position + -header.position % alignment, {}, 0
    for name, shape, kind, offset in entries:
        if start + offset < end or offset % alignment:  # Writers store tensors in order.
            raise ValueError(name)
        stored, tensors[name] = _tensor(path, start + offset, kind, shape)
        end = stored.offset + stored.nbytes
    require_size(path, header.size, end)
    return GgufFile(path, metadata, tensors)


def _tensor(
    path: Path, offset: int, kind: int, shape: tuple[int, ...]
) -> tuple[StoredTensor, Tensor]:
    """The bytes in the file, and the values that they stand for."""
    if kind in _FLOAT_TYPES:
        stored = StoredTensor(path, offset, _FLOAT_TYPES[kind], shape)
        return stored, stored
    block_values, block_bytes, expand = _block_format(path, kind)
    if shape[-1] % block_values:
        raise ValueError(shape)
    rows = shape[:-1] or (1,)
    stored = StoredTensor(path, offset, "U8", (*rows, shape[-1] // block_values * block_bytes))
    table = RowwiseTensor((*rows, shape[-1]), lambda indices: expand(stored.raw_rows(indices)))
    return stored, table if len(shape) > 1 else reshaped(table, *shape)


def _block_format(path: Path, kind: int) -> tuple[int, int, Callable[[Array], Floats]]:
    """The values and the bytes in one block, and what expands rows of blocks."""
    if kind == _Q8_0:
        return 32, _Q8_0_BLOCK.itemsize, _expand_q8_0
    import gguf

    def unknown(name: object) -> ModelError:
        return ModelError(
            f"{path} holds tensors of type {name}, which sonant cannot read; use a Q8_0 file"
        )

    def expand(data: Array) -> Floats:
        try:
            return np.asarray(gguf.dequantize(data, known), np.float32)
        except NotImplementedError:
            raise unknown(known.name) from None

    if kind not in gguf.GGML_QUANT_SIZES:
        raise unknown(kind)
    known = gguf.GGMLQuantizationType(kind)
    return *gguf.GGML_QUANT_SIZES[known], expand


def _expand_q8_0(data: Array) -> Floats:
    blocks = data.view(_Q8_0_BLOCK)
    values = blocks["levels"] * blocks["scale"].astype(np.float32)[..., None]
    return np.asarray(values.reshape(*blocks.shape[:-1], math.prod(values.shape[-2:])))
