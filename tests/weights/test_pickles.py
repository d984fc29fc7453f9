import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from sonant.errors import ModelError
from sonant.weights.pickles import open_pickle
from tests.support.pickles import View, write_pickle

# Written by torch itself, in tools/record/maya2.py.
SAVED = [Path(__file__).with_name(f"{name}.ckpt") for name in ("zip", "legacy")]
GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_reads_what_torch_saved(path):
    tensors = open_pickle(path)
    expected = dict.fromkeys(("grid", "half", "brain", "learned"), GRID)
    expected |= {"turned": GRID.T, "corner": GRID[1:, 2:], "empty": GRID[:0]}
    expected |= {"running_var": np.ones(2, np.float32), "num_batches_tracked": np.float32(0)}
    assert tensors.keys() - expected.keys() == {"weight", "bias", "running_mean"}
    for name, values in expected.items():
        assert tensors[name].shape == values.shape
        np.testing.assert_array_equal(tensors[name].read(), values, strict=True)


def test_code_in_a_file_is_never_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = write_pickle(tmp_path / "model.ckpt", {"grid": GRID, "extra": MakesAFolder()})
    with pytest.raises(ModelError, match=r"mkdir', and only tensors are read"):
        open_pickle(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "value",
    [
        View(GRID.ravel(), 1, (3, 4), (4, 1)),
        View(GRID.ravel(), 0, (3, 4), (5, 1)),
        View(GRID.ravel(), -1, (2,), (1,)),
        View(GRID.ravel(), 0, (2,), (-1,)),
        View(GRID.ravel(), 0, (2, 2), (1,)),
        {"nested": 1},
    ],
)
def test_only_tensors_inside_their_storage_are_accepted(tmp_path, value):
    with pytest.raises(ModelError, match="not a PyTorch state dict"):
        open_pickle(write_pickle(tmp_path / "model.ckpt", {"value": value}))


def test_common_mishaps_are_named(tmp_path):
    path = tmp_path / "model.ckpt"
    with pytest.raises(ModelError, match="No such file"):
        open_pickle(path)
    with pytest.raises(ModelError, match="zipped again"):
        open_pickle(write_pickle(path, {"grid": GRID}, zipfile.ZIP_DEFLATED))
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ModelError, match="git lfs pull"):
        open_pickle(path)


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.stem)
def test_a_cut_or_damaged_file_raises_nothing_but_a_model_error(saved, tmp_path):
    data, path, random = saved.read_bytes(), tmp_path / "model.ckpt", np.random.default_rng(0)
    for index in random.integers(len(data), size=150):
        path.write_bytes(data[:index])
        with pytest.raises(ModelError):
            open_pickle(path)
        path.write_bytes(data[:index] + random.bytes(1) + data[index + 1 :])
        with suppress(ModelError):
            for tensor in open_pickle(path).values():
                assert tensor.read().shape == tensor.shape
