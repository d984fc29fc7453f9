import json
import re
from dataclasses import dataclass
from typing import Annotated

import pytest

from sonant.errors import ModelError
from sonant.layers.bounds import Range, Size
from sonant.models.files import Folder
from sonant.models.lfm.lfm3 import config as lfm3
from sonant.models.maya2 import config as maya2
from sonant.models.pocket import config as pocket
from sonant.models.qwen3 import config as qwen3
from sonant.weights.hub import HubFile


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


def test_published_files_are_pinned_to_full_hashes_where_one_is_known():
    repos = [entry.repo for entry in (*qwen3.PUBLISHED.values(), lfm3.PUBLISHED)]
    repos += [component.repo for component in (maya2.RELEASE, maya2.MIMI, maya2.ECAPA)]
    revisions = [repo.revision for repo in repos]
    for variant in pocket.VARIANTS.values():
        config = variant.config
        addresses = config.weights_path, config.weights_path_without_voice_cloning
        addresses += (config.flow_lm.lookup_table.tokenizer_path,)
        revisions += [HubFile.parse(address).revision for address in addresses]
    assert [one for one in revisions if not re.fullmatch("[0-9a-f]{40}", one)] == []


def test_a_missing_shard_is_named_with_where_to_get_it(tmp_path):
    (tmp_path / "codec").mkdir()
    (tmp_path / "codec/w.index.json").write_text('{"weight_map": {"x": "w-1"}}')
    with pytest.raises(ModelError, match=r"codec/w-1 is missing .* copy it from maker/model"):
        Folder(tmp_path, "maker/model").tensors("codec/w.index.json")
