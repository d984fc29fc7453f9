"""A model's backbone one step at a time, for callers who write their own loop."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from sonant.arrays import Array, Floats
from sonant.engine.core.messages import Finished
from sonant.engine.core.prefix_cache import require_room
from sonant.engine.dialogue.turns import History, Turn, dialogue_of
from sonant.engine.frontend.client import Client
from sonant.errors import InputError
from sonant.models import base
from sonant.models.dialogue import Answer


class _HeadOutput(Answer):
    """One call of one head, whose output goes back to the caller."""

    def __init__(self, head: str, inputs: dict[str, Array]) -> None:
        self.sequence = base.Sequence(None, [], inputs, 1, head=head)

    def add(self, head: str, output: Array) -> str:
        self.output = output
        return ""

    def replay(self, received: tuple[int, int] | None = None) -> Floats:
        return self.output[None]


class Backbone:
    """One context of a model's backbone. Make one with `Engine.backbone`.

    It is for one thread at a time, and shares the device with other requests. Arrays are float32.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._dialogue = client, dialogue_of(client, "give text logits")
        self._history, self._room = History(), client.limits.positions
        self.control_tokens: Mapping[str, int] = MappingProxyType(self._dialogue.control_tokens)

    def encode(self, text: str) -> list[int]:
        """Text stays text: the id of a control token comes from `control_tokens`."""
        if not isinstance(text, str):
            raise InputError(f"text must be a str, not {type(text).__name__}")
        return self._dialogue.encode(text)

    def decode(self, ids: Sequence[int] | Array) -> str:
        """Leaves out control tokens."""
        return self._dialogue.decode(self._ids(ids))

    def embed(self, ids: Sequence[int] | Array) -> Floats:
        """[len(ids), width]"""
        return self._dialogue.embed(self._ids(ids))

    def prefill(self, ids: Sequence[int] | Array, rows: ArrayLike | None = None) -> Floats:
        """Starts afresh from a prompt, and gives its last hidden state, after the final norm.

        `rows`, one for each id, go in in place of the ids' own embeddings.
        """
        ids = self._ids(ids)
        if not ids:
            raise InputError("the prompt is empty; give at least one token id")
        require_room(len(ids), self._room, "shorten the prompt")
        shape = (len(ids), self._dialogue.width)
        given = self.embed(ids) if rows is None else _floats("rows, one for each id,", rows, shape)
        self._history.restart()
        return self._advance(given)

    def step(self, row: ArrayLike) -> Floats:
        """Appends one embedding row, and gives its hidden state."""
        if not self._history.length:
            raise InputError("there is no prompt to follow; call prefill first")
        require_room(self._history.length + 1, self._room, "call prefill to start again")
        return self._advance(_floats("row", row, (self._dialogue.width,))[None])

    def logits(self, hidden: ArrayLike) -> Floats:
        """One for each text token. The context stays as it is."""
        row = _floats("hidden", hidden, (self._dialogue.width,))[None]
        self._run(logits := _HeadOutput("logits", {"row": row}))
        return logits.output

    def _advance(self, rows: Floats) -> Floats:
        hidden = _HeadOutput("hidden", {})
        self._history.extend(rows, self._run(hidden, self._history.prompt(hidden.sequence, rows)))
        return hidden.output

    def _run(self, answer: Answer, keep: Hashable | None = None) -> Finished | None:
        release = self._client.admit()
        try:
            turn = Turn(self._client, answer, keep=keep)
            turn.text()
        finally:
            release()
        return turn.result

    def _ids(self, ids: Sequence[int] | Array) -> list[int]:
        size = self._dialogue.vocabulary
        listed = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if not isinstance(listed, list | tuple | range):
            raise InputError(f"ids must be a list of token ids, not {type(listed).__name__}")
        for id in listed:
            if not isinstance(id, int | np.integer) or not 0 <= id < size:
                raise InputError(f"token ids run from 0 to {size - 1}, unlike {id!r:.40}")
        return list(map(int, listed))


def _floats(name: str, given: ArrayLike, shape: tuple[int, ...]) -> Floats:
    try:
        array = np.array(given, np.float32)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None
    if array.shape != shape:
        raise InputError(f"{name} must have the shape {list(shape)}, not {list(array.shape)}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must hold no NaN or infinite value")
    return array
