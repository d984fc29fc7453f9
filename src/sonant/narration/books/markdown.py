"""Markdown, read as the HTML that it stands for."""

import re
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

from sonant.narration.books.html import Pages
from sonant.narration.books.structure import Book, make_book
from sonant.narration.books.tree import parse

_FRONT_MATTER = re.compile(r"\s*--- *\n+(\w[\w -]*:(?s:.){0,20000}?)\n(?:---|\.\.\.) *(?:\n|$)")
_NOTE = re.compile(r"(?m)^\[\^[^\]\s]{1,40}\]:.*(?:\n(?![#\[])\S.*|\n(?: *\n)?(?: {2}|\t).*)*+")
_MARK = re.compile(r"\[\^[^\]\s]{1,40}\]|\^\[[^\[\]]{1,2000}\]")
_HEADING_ATTRIBUTES = re.compile(r"(?m)^(#.{1,200}?) \{[#.-][^{}\n]{0,200}\} *$")
_CHAPTER = re.compile(r"(?m)^<!-- chapter: (.{1,200}) --> *$")


def read_markdown(text: str, path: Path) -> Book:
    facts: dict[str, object] = {}
    if front := _FRONT_MATTER.match(text):
        facts, text = _facts(front[1]), text[front.end() :]
    text = _HEADING_ATTRIBUTES.sub(r"\1", _MARK.sub("", _NOTE.sub("", text)))
    contents = {}

    def anchor(comment: re.Match[str]) -> str:
        name = f"chapter at {comment.start()}"
        contents[path.name, name] = comment[1]
        return f'<div id="{name}"></div>\n'

    # Indented lines are more often a manuscript's paragraphs than code.
    renderer = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("code")
    page = parse(renderer.render(_CHAPTER.sub(anchor, text)))
    blocks = Pages(contents).read(page, path.name)
    return make_book(blocks, path, *(_text(facts.get(key)) for key in ("title", "author", "lang")))


def _facts(front_matter: str) -> dict[str, object]:
    try:
        facts = yaml.load(front_matter, yaml.BaseLoader)  # It makes only strings, lists and dicts.
    except (yaml.YAMLError, RecursionError):
        return {}
    return facts if isinstance(facts, dict) else {}


def _text(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    return ", ".join(item for item in items if isinstance(item, str))
