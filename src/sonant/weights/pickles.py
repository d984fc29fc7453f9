"""Reading a state dict that `torch.save` wrote, without torch and without running its code.

The file is a pickle of tensors that point into flat storages. Since torch 1.6 these are members of
a zip archive; before that they followed the pickle.
"""

import math
import pickle
import struct
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.weights.tensors import StoredTensor, refuse_lfs_pointer
from sonant.weights.views import ComputedTensor, Tensor

_DTYPES = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# The part of a member's local header that ends with the lengths of its name and extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")


class _Storage(NamedTuple):
    dtype: str
    key: str
    size: int


class _View(NamedTuple):
    storage: _Storage
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _StateDict(dict[Any, Any]):
    """Unlike a dict, it can take the attributes that torch gives an OrderedDict."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file)
        self._path = path
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Each callable is new, since a pickle can set attributes on whatever it is given.
        match module, name:
            case "collections", "OrderedDict":
                return lambda items=(): _StateDict(items)
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _DTYPES:
                return _DTYPES[name]
        raise ModelError(
            f"{self._path} asks for {f'{module}.{name}'!r:.80}, and only tensors are read; "
            "use a file that holds a plain state dict"
        )

    def persistent_load(self, pid: Any) -> _Storage:
        _, dtype, key, _, size = pid[:5]
        return self.storages.setdefault(key, _Storage(dtype, key, size))


def open_pickle(path: Path) -> dict[str, Tensor]:
    """Values are read only when asked for."""
    try:
        with path.open("rb") as file:
            opening = file.read(9)
            refuse_lfs_pointer(path, opening)
            file.seek(0)
            views, offsets = (_read_zip if opening.startswith(b"PK") else _read_legacy)(file, path)
        return {name: _tensor(path, view, offsets) for name, view in views.items()}
    except ModelError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        if isinstance(error, OSError) and error.filename:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        raise ModelError(
            f"{path} is truncated, damaged or not a PyTorch state dict; download it again"
        ) from error


def _read_zip(file: IO[bytes], path: Path) -> tuple[Any, dict[str, int]]:
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ModelError(f"{path} is big-endian; save it again on a little-endian machine")
        with archive.open(members["data.pkl"]) as description:
            unpickler = _Unpickler(description, path)
            views = unpickler.load()
    offsets = {}
    for key, storage in unpickler.storages.items():
        member = members[f"data/{key}"]
        if member.compress_type != zipfile.ZIP_STORED:
            raise ModelError(f"{path} has been zipped again; use the file as torch saved it")
        if member.file_size != _flat(path, 0, storage).nbytes:
            raise ValueError(key)
        file.seek(member.header_offset)
        lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        offsets[key] = file.tell() + sum(lengths)
    return views, offsets


def _read_legacy(file: IO[bytes], path: Path) -> tuple[Any, dict[str, int]]:
    magic, _version, system = (_Unpickler(file, path).load() for _ in range(3))
    if magic != _LEGACY_MAGIC or not system["little_endian"]:
        raise ValueError("header")
    unpickler = _Unpickler(file, path)
    views, keys = unpickler.load(), _Unpickler(file, path).load()
    offsets, end = {}, file.tell()
    for key in keys:
        offsets[key] = end + 8  # Its size comes first.
        end = offsets[key] + _flat(path, 0, unpickler.storages[key]).nbytes
    if end > path.stat().st_size:
        raise EOFError
    return views, offsets


def _flat(path: Path, offset: int, storage: _Storage) -> StoredTensor:
    return StoredTensor(path, offset, storage.dtype, (storage.size,))


def _tensor(path: Path, view: _View, offsets: dict[str, int]) -> Tensor:
    numbers = (view.first, *view.shape, *view.strides)
    reach = sum((size - 1) * step for size, step in zip(view.shape, view.strides, strict=True))
    inside = view.first + reach < view.storage.size or not math.prod(view.shape)
    if not inside or not all(isinstance(number, int) and number >= 0 for number in numbers):
        raise ValueError("a tensor reaches outside its storage")
    storage = _flat(path, offsets[view.storage.key], view.storage)
    return ComputedTensor(tuple(view.shape), partial(_gather, storage, view))


def _gather(storage: StoredTensor, view: _View) -> Floats:
    values = storage.read()[view.first :]
    strides = [step * values.itemsize for step in view.strides]
    return np.array(np.lib.stride_tricks.as_strided(values, view.shape, strides), order="C")
