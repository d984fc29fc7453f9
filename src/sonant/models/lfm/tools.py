"""LFM3's notation for tools. A call names a function and its parameters in tags:

    <tool_call>
    <function=get_weather>
    <parameter=city>
    Oslo
    </parameter>
    </function>
    </tool_call>

Strings are bare and other values are JSON, so only the tool's schema tells "5" from 5.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sonant.errors import InputError
from sonant.models.messages import Tool, ToolCall

CALL_START = "<tool_call>"
# A tokenizer may have a token for each.
TAGS = tuple(f"<{end}{n}>" for n in ("tools", "tool_call", "tool_response") for end in ("", "/"))

_CALL = re.compile(r"\s*<function=([^>\n]*)>(.*)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]*)>\n?(.*?)\n?</parameter>", re.DOTALL)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_DEEPEST_SCHEMA = 8


def schemas(tools: Sequence[Tool]) -> str:
    return "".join(f"\n{json.dumps(tool, ensure_ascii=False)}" for tool in tools) + "\n"


def call_body(call: ToolCall) -> str:
    """What stands between the tags of a call."""
    lines = [f"<function={call.name}>"]
    for name, value in call.arguments.items():
        written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines += [f"<parameter={name}>", written, "</parameter>"]
    return "\n".join(["", *lines, "</function>", ""])


def parse_calls(text: str, tools: Sequence[Tool]) -> list[ToolCall] | None:
    """None if any call is malformed. An unknown name, a missing argument and a value of the wrong
    type are passed on, since the caller's error message lets the model correct itself."""
    calls = []
    for written in text.split(CALL_START)[1:]:
        if not (match := _CALL.match(written)) or _PARAMETER.sub("", match[2]).strip():
            return None
        name = match[1].strip()
        schema: Mapping[str, Any] = next(
            (tool.get("parameters", {}) for tool in tools if tool["name"] == name), {}
        )
        arguments = {
            key.strip(): _value(value, schema.get("properties", {}).get(key.strip()), schema)
            for key, value in _PARAMETER.findall(match[2])
        }
        try:
            calls.append(ToolCall(name, arguments))
        except InputError:
            return None
    return calls


def _value(written: str, schema: object, root: Mapping[str, Any]) -> object:
    types = set(_types(schema, root, _DEEPEST_SCHEMA))
    try:
        value = json.loads(_PYTHON_WORDS.get(written.strip(), written))
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return written
    if isinstance(value, float) and value.is_integer() and "integer" in types:
        value = int(value)
    kind = _type_of(value)
    allowed = kind in types or (kind == "integer" and "number" in types)
    return written if "string" in types and (kind == "string" or not allowed) else value


def _types(schema: object, root: Mapping[str, Any], depth: int) -> Iterator[str]:
    """The JSON types that a schema allows, through unions, enumerations and local references."""
    if not isinstance(schema, Mapping) or not depth:
        return
    yield from map(str, _listed(schema.get("type")))
    yield from map(_type_of, [*_listed(schema.get("enum")), *_listed(schema.get("const"))])
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in _listed(schema.get(key))]
    if isinstance(reference := schema.get("$ref"), str):
        target: object = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        parts.append(target)
    for part in parts:
        # Each branch has less depth, so that references in a circle cannot multiply the work.
        yield from _types(part, root, depth - 1 if len(parts) == 1 else depth // 2)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _type_of(value: object) -> str:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
    return "null" if value is None else names.get(type(value), "object")
