"""Random checkpoints in a published layout, rebuilt from tensor names alone."""

import hashlib
import json

import numpy as np

from sonant.weights.checkpoint import Checkpoint
from sonant.weights.quantize import to_bf16

_DTYPES = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int64": "I64", "int32": "I32"}


def listing(read):
    """Every tensor that `read(checkpoint)` asks for, each with `.shape` and a random `.read()`."""
    checkpoint = Checkpoint.random("a test")
    read(checkpoint)
    return checkpoint.used


def listing_digest(shapes):
    """Stands for a published listing of names and shapes."""
    lines = sorted(f"{name} {'x'.join(map(str, shape))}" for name, shape in shapes.items())
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def write_tensors(path, arrays, bf16=False):
    """A safetensors file. With `bf16`, floats are stored that way, as most published files do."""
    stored = {
        name: to_bf16(array) if bf16 and array.dtype == np.float32 else array
        for name, array in arrays.items()
    }
    header, offset = {}, 0
    for name, array in stored.items():
        span = [offset, offset := offset + array.nbytes]
        header[name] = {
            "dtype": _DTYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for array in stored.values():
            file.write(array.tobytes())
    return path
