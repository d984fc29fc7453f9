"""Markdown, read as the HTML that it stands for. And the script that `--dry-run` prints."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

from sonant.narration.books.html import Pages
from sonant.narration.books.structure import (
    FACTS,
    NOTE,
    NOTE_MARK,
    Block,
    Book,
    Chapter,
    Entry,
    Source,
    one_line,
    printable,
)
from sonant.narration.books.tree import parse

_FRONT_MATTER = re.compile(r"\s*--- *\n+(\w[\w -]*:(?s:.){0,60000}?)\n(?:---|\.\.\.) *(?:\n|$)")
_NOTE = re.compile(r"(?m)^\[\^[^\]\s]{1,40}\]:(.*(?:\n(?![#\[])\S.*|\n(?: *\n)?(?: {2}|\t).*)*+)")
_MARK = re.compile(r"\[\^[^\]\s]{1,40}\]|\^\[([^\[\]]{1,2000})\]")
_CHAPTER = re.compile(r"(?m)^<!-- chapter: (.{1,400}) --> *$")
# The extensions of GitHub, Obsidian, Pandoc and documentation sites, and what is said for each.
_EXTENSIONS = (
    (r"(?m)^(#.{1,200}?) \{[#.-][^{}\n]{0,200}\} *$", r"\1"),
    (r"(?m)^((?:> ?){1,9})\[!(\w{1,20})\][+-]? *", lambda m: f"{m[1]}{m[2].title()}. "),
    (r"(?m)^( {0,40}(?:[-*+]|\d{1,3}[.)]) +)\[[ xX]\] ", r"\1"),
    (r"(?m)^(?::{3,}|!!!) ?([A-Za-z]{1,20})\b\[?\"?([^\n\]\"]{0,99})\"?\]? *$", r"\n\1. \2\n"),
    (r"(?m)^:{3,} *(?:\{[^{}\n]{0,200}\})? *$", ""),
    (r"!\[\[[^\[\]\n]{1,200}\]\]", ""),
    (r"\[\[(?:[^\[\]|\n]{1,200}\|)?([^\[\]|\n]{1,200})\]\]", r"\1"),
)
_SCRIPT_KEY, _SCRIPT = "format", "sonant script"


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    if not (front := _FRONT_MATTER.match(text)):
        return {}, text
    try:
        found = yaml.load(front[1], yaml.BaseLoader)  # It makes only strings, lists and dicts.
    except (yaml.YAMLError, RecursionError):
        found = {}
    facts = {key: _text(value) for key, value in found.items()} if isinstance(found, dict) else {}
    return facts, text[front.end() :]


def _text(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    return ", ".join(item for item in items if isinstance(item, str))


def read_markdown(text: str, facts: Mapping[str, str], name: str) -> Source:
    notes = [Block(note.strip(), omit=NOTE) for note in _NOTE.findall(text)]
    text = _NOTE.sub("", text)
    notes += [Block(m[1] or m[0], omit=NOTE if m[1] else NOTE_MARK) for m in _MARK.finditer(text)]
    text = _MARK.sub("", text)
    for pattern, said in _EXTENSIONS:
        text = re.sub(pattern, said, text)
    contents = {}

    def anchor(comment: re.Match[str]) -> str:
        place = f"chapter at {comment.start()}"
        contents[name, place] = [Entry(comment[1], 0)]
        return f'<div id="{place}"></div>\n'

    # Indented lines are more often a manuscript's paragraphs than code.
    renderer = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("code")
    page = parse(renderer.render(_CHAPTER.sub(anchor, text)), name, known_tags_only=True)
    blocks = [*Pages(contents).read(page, name), *notes]
    return Source(blocks, {key: facts[key] for key in FACTS if key in facts})


def write_script(book: Book, cover: Path | None) -> str:
    """Each chapter's text exactly as it is narrated, under a comment with its title."""
    facts = {**book.facts, **({"cover": str(cover)} if cover else {}), _SCRIPT_KEY: _SCRIPT}
    front = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in facts.items()]
    chapters = (
        f"<!-- chapter: {title} -->\n\n" + _CHAPTER.sub(r" \g<0>", text)
        for title, text in book.chapters
    )
    return "\n\n".join(["\n".join(["---", *front, "---"]), *chapters])


def is_script(facts: Mapping[str, str]) -> bool:
    return facts.get(_SCRIPT_KEY) == _SCRIPT


def read_script(text: str, title: str) -> list[Chapter]:
    """Nothing is inferred a second time, so a script sounds exactly like its source."""
    parts = [title, *_CHAPTER.split(printable(text))]
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [Chapter(one_line(name), body.strip("\n")) for name, body in pairs if body.strip()]
