"""Records how llama.cpp's converters lay out the checkpoints of tests/models/formats/sources.py.

    python -m tools.record.gguf_layouts CONVERTED

CONVERTED has a folder for each family, with that checkpoint converted twice by
convert_hf_to_gguf.py: m-F32.gguf, m-Q8_0.gguf and their companions, such as mmproj-m-F32.gguf.
The converter needs the published configs' other keys, and its checks of the vocabulary's hash and
of LFM3's codec sizes turned off. This fails if a converted tensor is not among the test's arrays.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from tests.models.formats.gguf_files import LAYOUTS, arrays
from tests.models.formats.sources import WRITERS


def source_of(tensor, candidates):
    values = tensor.data.ravel().astype(np.float32)
    for name, array in candidates.items():
        if array.size == values.size and np.allclose(array.ravel(), values, 2e-3, 1e-5):
            return name
    raise SystemExit(f"no array holds the values of {tensor.name}")


def layout(exact, quantised, candidates, vocabulary):
    skipped = ("GGUF.", "tokenizer.chat", *(() if vocabulary else ("tokenizer.ggml.token",)))
    types = {tensor.name: tensor.tensor_type.name for tensor in quantised.tensors}
    return {
        "metadata": {
            key: [field.contents(), *map(int, field.types)]
            for key, field in exact.fields.items()
            if not key.startswith(skipped)
        },
        "tensors": {
            t.name: [source_of(t, candidates), t.shape[::-1].tolist(), types[t.name]]
            for t in exact.tensors
        },
    }


def main(converted):
    layouts = {}
    for family, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            candidates = arrays(family, write(Path(folder)))
        layouts[family] = {
            path.name.removesuffix("m-F32.gguf"): layout(
                gguf.GGUFReader(path),
                gguf.GGUFReader(path.with_name(path.name.replace("F32", "Q8_0"))),
                candidates,
                vocabulary="lfm" not in family,  # The test makes those long ones itself.
            )
            for path in sorted((converted / family).glob("*m-F32.gguf"))
        }
    LAYOUTS.write_bytes(gzip.compress(json.dumps(layouts).encode(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
