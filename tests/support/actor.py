"""Gives the narrow LFM checkpoints lines to say. Everything else about a reply stays real."""

import time
from collections import deque
from unittest import mock

from sonant.models.lfm.decoding import LfmStopRule, TextOnly
from tests.models.lfm.checkpoints import FIRST_BYTE

TRANSCRIPT = "heard"
WEATHER = {
    "name": "weather",
    "description": "Today's weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
CALL = (
    "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n"
    "</tool_call>"
)


class Actor:
    """Each spoken reply takes the next of `lines`, a byte a token, and then `tail` more frames.
    Each written one takes the next of `notes`, and a frame takes at least `frame_s`."""

    def __init__(self):
        self.lines, self.notes, self.tail, self.frame_s = deque(), deque(), 3, 0
        self._parts, self._start, self._check = {}, LfmStopRule.start, LfmStopRule.check
        self._patch = mock.patch.multiple(
            LfmStopRule,
            start=lambda *arguments: self.start(*arguments),
            check=lambda *arguments: self.check(*arguments),
        )

    def __enter__(self):
        self._patch.start()
        return self

    def __exit__(self, *_):
        self._patch.stop()

    def start(self, rule, slot, sequence):
        self._start(rule, slot, sequence)
        self._parts.pop(slot, None)
        if sequence.head == "text":
            spoken, ids = not isinstance(sequence.stop, TextOnly), rule._vocabulary.controls
            queued, usual = (self.lines, "Yes.") if spoken else (self.notes, TRANSCRIPT)
            tokens = [FIRST_BYTE + b for b in (queued.popleft() if queued else usual).encode()]
            tokens += [ids["<|text_end|>"]] * spoken + [ids["<|im_end|>"]]
            self._parts[slot] = deque(tokens), iter(range(self.tail))

    def check(self, rule, slots, steps, limits, outputs):
        for slot, output in zip(slots.tolist(), outputs["frame"], strict=True):
            if slot in self._parts:
                tokens, tail = self._parts[slot]
                if len(output) == 1:
                    output[:] = tokens.popleft()
                elif len(tokens) == 1 and next(tail, None) is None:
                    output[:] = rule._vocabulary.end_code
                else:
                    output %= rule._vocabulary.end_code
                    time.sleep(self.frame_s)
        return self._check(rule, slots, steps, limits, outputs)
