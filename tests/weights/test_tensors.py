import json
import random

import numpy as np
import pytest
from safetensors.numpy import save_file

from sonant import ModelError
from sonant.weights.checkpoint import Checkpoint
from sonant.weights.tensors import open_tensors
from tests.support.checkpoints import write_tensors

VALUES = np.arange(12, dtype=np.float32).reshape(4, 3) / 4


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_files_from_the_safetensors_package_read_as_float32(dtype, tmp_path):
    save_file({"a": VALUES.astype(dtype)}, path := tmp_path / "m.safetensors", {"format": "pt"})
    tensor = open_tensors(path)["a"]
    assert tensor.read().dtype == np.float32
    assert np.array_equal(tensor.read(), VALUES)
    assert np.array_equal(tensor.read_rows(np.array([3, 0])), VALUES[[3, 0]])


def test_shards_are_joined_and_a_missing_one_is_named(tmp_path):
    shards = {"a": "one.safetensors", "b": "two.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for name, shard in shards.items():
        write_tensors(tmp_path / shard, {name: VALUES}, bf16=True)
    assert np.array_equal(open_tensors(tmp_path / "model.safetensors")["b"].read(), VALUES)
    (tmp_path / "two.safetensors").unlink()
    with pytest.raises(ModelError, match=r"shard two\.safetensors is missing"):
        open_tensors(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:20], "is truncated"),
        (lambda data: b"", "is truncated"),
        (lambda data: data.replace(b"[4, 3]", b"[5, 3]"), "damaged header"),
        (lambda data: data.replace(b"F32", b"F8_"), "stores a as F8_"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"<!doctype html><title>Sign in</title>", "not a safetensors file"),
    ],
)
def test_a_damaged_file_is_explained(damage, message, tmp_path):
    path = write_tensors(tmp_path / "m.safetensors", {"a": VALUES})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ModelError, match=message):
        open_tensors(path)


def test_any_flipped_byte_gives_tensors_or_a_model_error(tmp_path):
    path, chance = write_tensors(tmp_path / "m.safetensors", {"a": VALUES}), random.Random(0)
    whole, refused = path.read_bytes(), 0
    for _ in range(300):
        data = bytearray(whole)
        data[chance.randrange(len(data))] = chance.randrange(256)
        path.write_bytes(data)
        try:
            assert all(t.read().shape == t.shape for t in open_tensors(path).values())
        except ModelError:
            refused += 1
    assert refused > 100


def test_rows_of_a_random_tensor_are_those_of_the_whole():
    tensor, rows = Checkpoint.random("x").tensor("table", 50, 7), np.array([9, 3, 3, 49, 0])
    assert np.array_equal(tensor.read_rows(rows), tensor.read()[rows])


def test_a_file_that_vanishes_after_loading_is_explained(tmp_path):
    path = write_tensors(tmp_path / "m.safetensors", {"a": VALUES})
    tensor = open_tensors(path)["a"]
    path.unlink()
    with pytest.raises(ModelError, match="load the model again"):
        tensor.read_rows(np.array([0]))
