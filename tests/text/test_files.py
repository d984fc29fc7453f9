import random

import pytest

from sonant.errors import InputError
from sonant.text import MAX_TEXT_BYTES, decode_text, read_pronunciations, read_text_file

WESTERN = "It’s a naïve café – “£5”.\nNext line.\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "text.txt"
    path.write_bytes(WESTERN.replace("\n", newline).encode(encoding))
    assert read_text_file(path) == WESTERN


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Le café est déjà prêt.", "cp1252"),
        ("plain text. " * 9000 + "café", "cp1252"),
        ("Zażółć gęślą jaźń, proszę pana", "cp1250"),
        ("Привет, как дела сегодня?", "cp1251"),
        ("Bugün hava çok güzel, değil mi?", "cp1254"),
        ("今日はいい天気ですね。", "cp932"),
        ("今天天气很好，我们出去玩吧。", "gbk"),
        ("नमस्ते दुनिया", "utf-16"),
        ("", "utf-8"),
    ],
    ids=lambda value: value[:8],
)
def test_the_encoding_is_found(text, encoding):
    assert decode_text(text.encode(encoding), "it") == text


def test_a_stray_nul_is_not_taken_for_utf_16():
    assert decode_text(WESTERN.encode() + b"\0", "it") == WESTERN


def test_a_named_encoding_wins():
    assert decode_text("é".encode("mac-roman"), "it", "mac-roman") == "é"


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (random.Random(0).randbytes(5000), None, "does not look like text"),
        (bytes(100), None, "does not look like text"),
        (b"%PDF-1.7", None, "is a PDF"),
        (b"PK\x03\x04", None, "zip archive"),
        (b"caf\xe9", "utf-8", "not valid utf-8"),
        (b"hi", "klingon", "unknown encoding"),
    ],
    ids=range(6),
)
def test_what_is_not_text_is_refused(data, encoding, message):
    with pytest.raises(InputError, match=message):
        decode_text(data, "it", encoding)


def test_bad_paths_are_refused_by_name(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    for name, message in ("huge.txt", "64 MB limit"), ("gone.txt", "gone.txt"), (".", "folder"):
        with pytest.raises(InputError, match=message):
            read_text_file(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        "# Names\n\nSQL = sequel\nSão Paulo=sow pow, loo\n",
        "SQL: sequel\r\n'São Paulo': \"sow pow, loo\"",
        "SQL -> sequel\nSão Paulo → sow pow, loo",
        "SQL\tsequel\nSão Paulo\tsow pow, loo\t",
        'word,pronunciation\nSQL,sequel\n"São Paulo","sow pow, loo"\n,\n',
        "My list;;\nWritten;Spoken;Note\nSQL;sequel;a: b\nSão Paulo;sow pow, loo;",
        "id\tsay\tword\n1\tsequel\tSQL\n2\tsow pow, loo\tSão\xa0Paulo",
        "| Word | Say |\n|---|---|\n| SQL | sequel |\n| São Paulo | sow pow, loo |",
        '{"SQL": "sequel", "São Paulo": "sow pow, loo"}',
    ],
)
def test_pronunciations_in_the_forms_people_write(tmp_path, content):
    path = tmp_path / "list.txt"
    path.write_bytes(content.encode("utf-16"))
    assert read_pronunciations(path) == {"SQL": "sequel", "São Paulo": "sow pow, loo"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a = b\nSQL sequel", "line 2"),
        ("SQL =", "line 1"),
        ("a = b\na = c", "listed twice"),
        ('{"a": 1}', "one object of texts"),
        ('{"a": ', "not valid JSON"),
    ],
)
def test_a_faulty_list_is_refused(tmp_path, content, message):
    path = tmp_path / "list.txt"
    path.write_text(content)
    with pytest.raises(InputError, match=message):
        read_pronunciations(path)
