import json
import logging
import shutil

import numpy as np
import pytest

from sonant import Message, ToolCall
from sonant.models import registry
from sonant.models.lfm.tools import TAGS, call_body, parse_calls
from tests.models.lfm.checkpoints import FIRST_BYTE, LFM3_TOKENS
from tests.models.lfm.test_conversation import read
from tests.support.actor import CALL, WEATHER


def rows_of(backbone, text):
    """With ^ and $ for the tokens that open and close a turn."""
    marks = {ord("^"): LFM3_TOKENS["im_start"], ord("$"): LFM3_TOKENS["im_end"]}
    return backbone.embed([marks.get(byte, FIRST_BYTE + byte) for byte in text.encode()])


def test_a_call_is_neither_shown_nor_heard_and_its_result_is_fed_back(engines, actor):
    engine = engines(3)
    actor.lines += [f"Let me see.\n{CALL}", "Warm."]
    chat = engine.conversation("Hi", tools=[{"type": "function", "function": WEATHER}])
    reply = read(chat.send("Oslo?"))
    assert (reply.text, reply.stats.reason) == ("Let me see.\n", "end")
    assert len(reply.audio) <= 36 * 1920 < 1920 * reply.stats.frames
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [
        ("weather", {"city": "Oslo"})
    ]

    assert read(chat.respond(Message("tool", "22"))).text == "Warm."
    context, backbone = np.concatenate(chat._context._blocks), engine.backbone()
    opening = rows_of(backbone, f"^system\nHi\n\n<tools>\n{json.dumps(WEATHER)}\n</tools>$\n^user")
    ending = rows_of(
        backbone, f"{CALL}$\n^tool\n<tool_response>\n22\n</tool_response>$\n^assistant\n"
    )
    assert np.array_equal(context[1 : len(opening) + 1], opening)
    assert np.array_equal(context[-len(ending) - 1 : -1], ending)


@pytest.mark.parametrize(
    ("written", "text", "calls", "reason"),
    [
        (f"{CALL}\n\n{CALL}", "", 2, "end"),
        ("1 < 2 <tool> <tool_c", "1 < 2 <tool> <tool_c", 0, "end"),
        (f"a<{CALL}", "a<", 1, "end"),
        ("Hm.<tool_call>{}</tool_call>", "Hm.", 0, "bad_tool_call"),
        (CALL.replace("</parameter>", ""), "", 0, "bad_tool_call"),
    ],
)
def test_what_is_a_call(engines, actor, written, text, calls, reason):
    actor.notes.append(written)
    reply = read(engines(3).conversation(mode="text", tools=[WEATHER]).send("Hi."))
    assert (reply.text, len(reply.tool_calls), reply.stats.reason) == (text, calls, reason)
    assert reply.message.text == text


@pytest.mark.parametrize("choice", ["required", "weather", "none"])
def test_tool_choice(engines, actor, choice):
    chat = engines(3).conversation(mode="text", tools=[WEATHER])
    chat.configure(tool_choice=choice)
    begun = {"required": "<function=", "weather": "<function=weather>\n", "none": None}[choice]
    actor.notes.append(CALL.partition(begun)[2] if begun else CALL)
    reply = read(chat.send("Hi."))
    assert [call.arguments for call in reply.tool_calls] == [{"city": "Oslo"}] * bool(begun)
    assert (reply.prompt_tokens > len(json.dumps(WEATHER))) == bool(begun)


def test_truncation_keeps_the_calls(engines, actor):
    actor.lines.append(f"Let me see.{CALL}")
    chat = engines(3).conversation(tools=[WEATHER])
    calls = read(chat.send("Hi.")).tool_calls
    chat.truncate(0.1)
    assert (chat.history[-1].text, chat.history[-1].tool_calls) == ("Let me", calls)


def test_a_model_without_tools_ignores_them_with_one_notice(engines, caplog):
    with caplog.at_level(logging.WARNING):
        chat = engines(2).conversation(tools=[WEATHER], max_steps=3)
        chat.configure(tools=[WEATHER], tool_choice="required")
    assert len(caplog.records) == 1
    assert (
        read(chat.send("Hi.")).text == read(engines(2).conversation(max_steps=3).send("Hi.")).text
    )


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "true", "true"),
        ({"type": "string"}, ' "a"\nb ', ' "a"\nb '),
        ({"type": "integer"}, "5.0", 5),
        ({"type": "integer"}, "five", "five"),
        ({"type": "number"}, "1e999", "1e999"),
        ({"type": "boolean"}, "True", True),
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "5", "5"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/zip"}, "10115", "10115"),
        ({"$ref": "#/properties/x"}, "5", 5),
        ({"type": "array"}, '["é", {"a": 1}]', ["é", {"a": 1}]),
        (True, "5", 5),
    ],
)
def test_values_are_read_by_their_schema(schema, written, value):
    parameters = {"properties": {"x": schema}, "$defs": {"zip": {"type": "string"}}}
    tools = [{"name": "f", "parameters": parameters}]
    for text in (written, value):
        [call] = parse_calls(f"<tool_call>{call_body(ToolCall('f', {'x': text}))}", tools)
        assert (call.arguments["x"], type(call.arguments["x"])) == (value, type(value))


def test_tags_that_are_tokens_come_only_from_the_template(folder, tmp_path):
    shutil.copytree(folder(3), tmp_path, dirs_exist_ok=True)
    described = json.loads((path := tmp_path / "tokenizer.json").read_text())
    for id, tag in enumerate(TAGS, 600):
        described["model"]["vocab"][tag] = described["model"]["vocab"].pop(f"Ġ{id}")
        added = {"id": id, "content": tag, "special": id % 4 == 2}
        described["added_tokens"].append(described["added_tokens"][0] | added)
    path.write_text(json.dumps(described))
    dialogue = registry.load_model(tmp_path, {}).dialogue
    assert dialogue.decode([602, FIRST_BYTE + ord("a"), 603]) == "<tool_call>a</tool_call>"
    rows = dialogue.turn(Message("tool", "</tool_response>"), [])
    assert (rows == dialogue.embed([605])).all(1).sum() == 1
