import random

import numpy as np
import pytest

from sonant.weights.cache import cached_arrays
from sonant.weights.checkpoint import Origin

ORIGIN = Origin("weights", "1")
VALUES = np.arange(256, dtype=np.uint8)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads two arrays, and returns how many had to be made."""
    monkeypatch.setenv("SONANT_HOME", str(tmp_path))

    def load(origin=ORIGIN):
        made = []
        recipes = {"a": lambda: made.append(1) or VALUES, "b": lambda: made.append(1) or ~VALUES}
        arrays = cached_arrays(origin, recipes)
        assert np.array_equal(arrays["a"], VALUES) and np.array_equal(arrays["b"], ~VALUES)
        return len(made)

    return load


def test_arrays_are_made_once_and_again_when_the_weights_change(load, tmp_path):
    assert [load(), load(), load(Origin("weights", "2"))] == [2, 0, 2]
    assert len(list(tmp_path.glob("cache/weights/*"))) == 1


def test_a_damaged_cache_is_rebuilt(load, tmp_path):
    load()
    [path], chance = tmp_path.glob("cache/weights/*"), random.Random(0)
    whole = path.read_bytes()
    for _ in range(100):
        at = chance.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
        path.unlink()
        path.write_bytes(chance.choice([flipped, whole[:at]]))
        assert load() == 2


def test_two_swapped_blocks_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("SONANT_HOME", str(tmp_path))
    values = np.arange(4096, dtype=np.int32)
    cached_arrays(ORIGIN, {"a": values.copy})
    [path] = tmp_path.glob("cache/weights/*")
    whole = path.read_bytes()
    path.unlink()
    path.write_bytes(whole[4096:8192] + whole[:4096] + whole[8192:])
    assert np.array_equal(cached_arrays(ORIGIN, {"a": values.copy})["a"].view(np.int32), values)


def test_an_interrupted_write_leaves_nothing(load, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_arrays(ORIGIN, {"a": lambda: VALUES, "b": interrupt})
    assert not list(tmp_path.glob("cache/weights/*"))
    assert load() == 2


def test_an_unwritable_cache_costs_only_time(load, tmp_path, caplog):
    (tmp_path / "cache").write_text("A file is in the way.")
    assert load() == 2
    assert "SONANT_HOME" in caplog.text


def test_arrays_that_straddle_huge_pages_come_back_from_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SONANT_HOME", str(tmp_path))
    arrays = {str(size): np.arange(size, dtype=np.int64) for size in (8, 300_000, 16, 800_000)}
    origin = Origin("large", "1")
    cached_arrays(origin, {name: array.copy for name, array in arrays.items()})
    found = cached_arrays(origin, dict.fromkeys(arrays, lambda: pytest.fail("made again")))
    assert all(np.array_equal(found[name].view(np.int64), arrays[name]) for name in arrays)
