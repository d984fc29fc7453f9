import pytest


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved(tmp_path):
    def save(name, text, encoding="utf-8"):
        (path := tmp_path / name).write_bytes(text.encode(encoding))
        return path

    return save
