import json
from dataclasses import dataclass
from typing import Annotated

import pytest

from sonant.errors import ModelError
from sonant.layers.bounds import Range, Size
from sonant.models.files import Folder


@dataclass(frozen=True)
class Config:
    width: Size | None = None
    ratios: tuple[Annotated[int, Range(2, 8)], ...] = ()
    gain: float = 1.0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"width": 0}, "width must be from 1 to"),
        ({"ratios": [2, 9]}, "ratios must be from 2 to 8, not 9"),
        ({"gain": float("nan")}, "gain must be from"),
        ([], "must hold keys and values"),
    ],
)
def test_an_unusable_config_is_explained(keys, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(keys))
    with pytest.raises(ModelError, match=message):
        Folder(tmp_path).config("config.json", Config)


def test_a_missing_shard_is_named_with_where_to_get_it(tmp_path):
    (tmp_path / "codec").mkdir()
    (tmp_path / "codec/w.index.json").write_text('{"weight_map": {"x": "w-1"}}')
    with pytest.raises(ModelError, match=r"codec/w-1 is missing .* copy it from maker/model"):
        Folder(tmp_path, "maker/model").tensors("codec/w.index.json")
