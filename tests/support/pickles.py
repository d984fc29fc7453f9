"""Writes what `torch.save` writes, without torch."""

import collections
import io
import pickle
import zipfile
from typing import NamedTuple

import numpy as np

_STORAGES = {"float32": "FloatStorage", "int64": "LongStorage"}


class View(NamedTuple):
    """A tensor as torch stores it."""

    flat: np.ndarray
    first: int
    shape: tuple
    strides: tuple

    def __reduce__(self):
        arguments = self.flat, self.first, self.shape, self.strides, False, {}
        return _Global("torch._utils", "_rebuild_tensor_v2"), arguments


class _Global:
    def __init__(self, module, name):
        self.opcode = pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def __call__(self):
        """The pickler insists on a callable."""


class _Pickler(pickle._Pickler):
    def __init__(self, file):
        super().__init__(file, protocol=2)
        self.storages = {}

    def save(self, item, save_persistent_id=True):
        if isinstance(item, _Global):
            self.write(item.opcode)
        else:
            super().save(item, save_persistent_id)

    def persistent_id(self, item):
        if not isinstance(item, np.ndarray):
            return None
        self.storages[key := str(len(self.storages))] = item
        return "storage", _Global("torch", _STORAGES[item.dtype.name]), key, "cpu", item.size


def write_pickle(path, values, compression=zipfile.ZIP_STORED):
    """Arrays become tensors, and anything else is pickled as it is."""
    pickler = _Pickler(description := io.BytesIO())
    pickler.dump(collections.OrderedDict((name, _view(value)) for name, value in values.items()))
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", description.getvalue())
        archive.writestr("archive/version", "3\n")
        for key, flat in pickler.storages.items():
            archive.writestr(f"archive/data/{key}", flat.tobytes())
    return path


def _view(value):
    if not isinstance(value, np.ndarray):
        return value
    strides = tuple(step // value.itemsize for step in value.copy().strides)
    return View(value.ravel(), 0, value.shape, strides)
