"""Reading safetensors files.

The safetensors package cannot give NumPy a bf16 tensor, and maps whole files where we want to keep
only a few vectors resident.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonant.arrays import Array, Floats
from sonant.errors import ModelError
from sonant.weights.quantize import from_bf16

_DTYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U32": "<u4",
    "U8": "u1",
    "BOOL": "?",
}
_MAX_HEADER_BYTES = 100_000_000


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(_DTYPES[self.dtype]).itemsize

    def read(self) -> Floats:
        with self._unchanged():
            count = math.prod(self.shape)
            stored = np.fromfile(self.path, _DTYPES[self.dtype], count, offset=self.offset)
            return self._widen(stored).reshape(self.shape)

    def read_rows(self, indices: Array) -> Floats:
        return self._widen(self.raw_rows(indices))

    def raw_rows(self, indices: Array) -> Array:
        with self._unchanged():
            stored = np.memmap(self.path, _DTYPES[self.dtype], "r", self.offset, self.shape)
        return np.asarray(stored[indices])

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            problem = f"{self.path} changed or vanished while it was in use; load the model again"
            raise ModelError(problem) from error

    def _widen(self, stored: Array) -> Floats:
        return from_bf16(stored) if self.dtype == "BF16" else stored.astype(np.float32, copy=False)


def open_tensors(path: Path, *, packed: bool = False) -> dict[str, StoredTensor]:
    """The tensors of a safetensors file, or of the shards listed in an index beside it.

    With `packed`, the caller expands MLX's quantised matrices. Otherwise they are refused.
    """
    tensors = _open_shards(path)
    if not packed and any(tensor.dtype == "U32" for tensor in tensors.values()):
        raise ModelError(
            f"{path} was quantised by MLX, which sonant reads only for Qwen3-TTS and LFM; "
            "use upstream's own files"
        )
    return tensors


def _open_shards(path: Path) -> dict[str, StoredTensor]:
    index = path if path.suffix == ".json" else path.with_name(f"{path.name}.index.json")
    if index == path or (index.is_file() and not path.exists()):
        tensors: dict[str, StoredTensor] = {}
        for shard in shard_names(index):
            if not (index.parent / shard).is_file():
                raise ModelError(
                    f"the shard {shard} is missing from {index.parent}; {index.name} lists it, "
                    "so download or copy it there"
                )
            tensors |= _open_file(index.parent / shard)
        return tensors
    return _open_file(path)


def shard_names(index: Path) -> list[str]:
    try:
        shards = json.loads(index.read_bytes())["weight_map"].values()
        return sorted({Path(name).name for name in shards})
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{index} is not a readable shard index; download it again") from error


def refuse_lfs_pointer(path: Path, opening: bytes) -> None:
    if opening.startswith(b"version h"):
        raise ModelError(f"{path} is a Git LFS pointer; run `git lfs pull` to get the file")


def _open_file(path: Path) -> dict[str, StoredTensor]:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            opening = file.read(9)
            refuse_lfs_pointer(path, opening)
            length = int.from_bytes(opening[:8], "little")
            if len(opening) == 9 and (opening[8:] != b"{" or length > _MAX_HEADER_BYTES):
                raise ModelError(f"{path} is not a safetensors file; download it again")
            require_size(path, size, 8 + max(length, 2))
            header = opening[8:] + file.read(length - 1)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    tensors = _parse_header(path, header)
    require_size(path, size, max((t.offset + t.nbytes for t in tensors.values()), default=0))
    return tensors


def _parse_header(path: Path, header: bytes) -> dict[str, StoredTensor]:
    tensors = {}
    try:
        for name, entry in json.loads(header).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] not in _DTYPES:
                raise ModelError(
                    f"{path} stores {name} as {entry['dtype']}; use F32, F16 or BF16 weights"
                )
            begin, end = map(int, entry["data_offsets"])
            shape = tuple(map(int, entry["shape"]))
            tensors[name] = StoredTensor(path, 8 + len(header) + begin, entry["dtype"], shape)
            if min(begin, *shape, 0) < 0 or tensors[name].nbytes != end - begin:
                raise ValueError(name)
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} has a damaged header; download it again") from error
    return tensors


def require_size(path: Path, size: int, needed: int) -> None:
    if size < needed:
        raise ModelError(
            f"{path} is truncated: it has {size:,} of at least {needed:,} bytes; "
            "delete it and download it again"
        )
