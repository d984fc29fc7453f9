import pytest

from sonant import InputError
from sonant.narration.outputs import Output
from sonant.narration.prompts import read_prompts

EXPECTED = [("hi", "Hello, Zoë; come in.", {"speed": 1.25}), ("007", 'Say "no".', {})]
COMMAS = 'name,text,speed\nhi,"Hello, Zoë; come in.",1.25\n007,"Say ""no"".",\n'
SEMICOLONS = 'Datei;Text;Speed\nhi;"Hello, Zoë; come in.";1,25\n007;"Say ""no"".";\n'
TABS = 'File name\tPrompt\tSpeed\nhi\tHello, Zoë; come in.\t1.25\n007\t"Say ""no""."\n'
LINES = '{"id": "hi", "text": "Hello, Zoë; come in.", "speed": 1.25}\n{"id": "007", "text": "Say \\"no\\".", "speed": null}\n'  # noqa: E501


def rows(tmp_path, name, text, encoding="utf-8"):
    (path := tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    return [prompt[1:] for prompt in read_prompts(path)]


@pytest.mark.parametrize(
    "name, text, encoding",
    [
        ("a.csv", COMMAS, "utf-8-sig"),
        ("a.CSV", SEMICOLONS, "cp1252"),
        ("a.csv", f"sep=;\n{SEMICOLONS};;\n;;\n", "cp1252"),
        ("a.csv", f"Script;;\nRecorded in May;;\n;;\n{SEMICOLONS}", "utf-8"),
        ("a.csv", "".join(f",{line},,\n" for line in COMMAS.splitlines()), "utf-8"),
        ("a.tsv", TABS, "utf-16"),
        ("a.jsonl", LINES, "utf-8-sig"),
        ("a.jsonl", f"```json\n{LINES}```\n", "utf-8"),
        ("a.ndjson", f"\n{LINES}\n\n", "utf-16"),
        ("a.json", f"[{LINES.replace('}', '},', 1)}]", "utf-8"),
    ],
)
def test_prompts_are_the_same_however_they_were_saved(tmp_path, name, text, encoding):
    assert rows(tmp_path, name, text, encoding) == EXPECTED


def test_a_single_column_keeps_its_commas_and_is_numbered(tmp_path):
    found = rows(tmp_path, "a.csv", 'Text\nYes, please.\n\n"Two\nlines; one row."\n')
    assert found == [("0001", "Yes, please.", {}), ("0002", "Two\nlines; one row.", {})]


def test_what_is_passed_over_is_mentioned(tmp_path, caplog):
    assert len(rows(tmp_path, "a.csv", "id,text,vioce\na,Hi.,lj\nb,,lj\n")) == 1
    assert caplog.messages == [
        "a.csv, line 3 has no text, and is skipped",
        "these columns are not used: 'vioce'",
    ]


def test_a_recording_is_found_beside_the_file_and_a_seed_may_be_grouped(tmp_path):
    (tmp_path / "me.wav").touch()
    ((_, _, options),) = rows(tmp_path, "a.csv", "text;voice;seed\nHi.;me.wav;1.200\n")
    assert options == {"voice": str(tmp_path / "me.wav"), "seed": 1200}


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("a.csv", "hi,Hello.\n", 'no column headed "text"'),
        ("a.csv", "id,text\n", "has no prompts"),
        ("a.csv", "id,text\na,Hi.\nb,Yes, please.\n", "line 3 has more cells"),
        ("a.csv", "id,text,,\nb,Yes, please.\n", "line 2 has more cells"),
        ("a.csv", 'id,text\na,"Hi.\nb,Bye.\n', "line 2: cannot read this row"),
        ("a.csv", "text,text\nHi.,Bye.\n", "two columns"),
        ("a.csv", "text,speed\nHi.,fast\n", "line 2: speed must be a number like 1.2"),
        ("a.csv", "text,speed\nHi.,9\n", "line 2: speed must be a number from"),
        ("a.jsonl", '{"text": "Hi."}\n\n{"text": "Bye.\n', "line 3 is not valid JSON"),
        ("a.jsonl", '{"words": "Hi."}', 'line 1 has no "text"'),
        ("a.jsonl", '{"text": ["Hi."]}', "text must be text"),
        ("a.jsonl", "[" * 100_000, "not valid JSON"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        rows(tmp_path, name, text)


@pytest.mark.parametrize(
    "name, file",
    [
        ("../../up", "up.wav"),
        ("/etc/motd", "_etc_motd.wav"),
        ("..\\up.MP3", "up.MP3"),
        ("..", "_.wav"),
        ("en/menu: why?", "en_menu - why.wav"),
        ("v1.2", "v1.2.wav"),
        ("Aux", "_Aux.wav"),
        ("console", "console.wav"),
        ("a\0\n" + "é" * 200, "a__" + "é" * 58 + ".wav"),
    ],
)
def test_a_name_stays_inside_the_folder(tmp_path, name, file):
    assert Output(tmp_path, True, None).file_for(name)[0] == tmp_path / file


def test_a_link_in_the_folder_is_not_followed(tmp_path):
    (tmp_path / "hi.wav").symlink_to(tmp_path / "elsewhere/thesis.txt")
    with pytest.raises(InputError, match="is a link"):
        Output(tmp_path, True, None).file_for("hi")
