"""Each stage of speech on its own, for callers who write their own loop."""

import io
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sonant.arrays import Array, Floats, end_to_end
from sonant.audio.recordings import Source, read_whole
from sonant.audio.resample import resample
from sonant.engine.core.driven_slot import DrivenSlot
from sonant.engine.core.loaded import LoadedModel
from sonant.engine.core.messages import MAX_FRAMES
from sonant.engine.core.prefix_cache import require_room
from sonant.engine.dialogue.conversation import reply_to_tokens
from sonant.engine.dialogue.reply import Reply
from sonant.engine.dialogue.turns import dialogue_of
from sonant.engine.frontend.audio import RawShaper
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.mailbox import Chunk
from sonant.engine.frontend.prepare import Attempt, PreparedRequest
from sonant.engine.request import Options, Request
from sonant.errors import InputError
from sonant.models import base
from sonant.models.base import Segment
from sonant.models.dialogue import rows_segment
from sonant.models.messages import Mode

_LONGEST_RECORDING_S = 300


@dataclass(frozen=True, eq=False)
class Prompt:
    """One piece of a text with its voice, settings and draws. `pause_s` of silence follows it."""

    text: str
    pause_s: float
    _sequence: base.Sequence = field(repr=False)


class Frame(NamedTuple):
    """`values` holds codes or a latent. `end` is why speech ended before this frame, if it did."""

    values: Array
    end_score: float
    end: str | None


class Decoder:
    """Frames in, audio out. Make one with `Backbone.decoder`. For one thread at a time."""

    def __init__(self, loaded: LoadedModel, heard: list[Segment]) -> None:
        self._model, self._capacity = loaded.model, loaded.capacity
        self._context = DrivenSlot(loaded)
        self._frame = loaded.programs["codec"].inputs["frame"]
        self._shaper = RawShaper(loaded.model.fade_in)
        self._heard = [segment.inputs["frame"] for segment in heard]
        self._decoded: list[Array] = []
        if heard:
            self._context.run(*heard)

    def decode(self, frames: ArrayLike) -> Floats:
        """The audio of one frame's values, or of rows of them."""
        rows = np.atleast_2d(_numbers("frames", frames, None, self._frame.dtype))
        rows = _numbers("frames", rows, (len(rows), self._frame.channels), self._frame.dtype)
        rows, audio = rows[self._model.decodable(rows)], []
        while len(rows):
            part, rows = np.split(rows, [self._capacity.chunk(len(rows))])
            outputs = self._context.run(Segment("codec", {"frame": part}, len(part)))
            pcm, tail = outputs["audio"].tobytes(), bytes(outputs.get("tail", b""))
            audio.append(self._shaper.add(Chunk(len(part), pcm, tail=tail)))
            self._decoded.append(part)
        return end_to_end(audio)

    def finish(self) -> Floats:
        """The samples that a decoder which lags behind its frames still owes."""
        return self._shaper.finish(0)

    def export(self) -> bytes:
        """Its state, for `Backbone.decoder` on any device. That is the frames which it has had, so
        restoring takes as long as decoding them."""
        none = np.zeros((0, self._frame.channels), self._frame.dtype)
        heard, decoded = (np.concatenate([none, *rows]) for rows in (self._heard, self._decoded))
        np.savez(file := io.BytesIO(), heard=heard, decoded=decoded)
        return file.getvalue()


class Backbone:
    """One context of a model's backbone, and the stages around it. Make one with `Engine.backbone`.

    It is for one thread at a time, and shares the device with other requests. Arrays are float32.
    """

    def __init__(self, client: Client, loaded: LoadedModel) -> None:
        self._client, self._loaded, self._model = client, loaded, loaded.model
        self._context, self._widths = DrivenSlot(loaded), loaded.programs["write"].inputs
        self._sequence: base.Sequence | None = None
        tokens = self._model.dialogue.control_tokens if self._model.dialogue else {}
        self.control_tokens: Mapping[str, int] = MappingProxyType(tokens)

    def prompts(self, text: str, **options: Unpack[Options]) -> list[Prompt]:
        """A prompt for each piece of a text. It takes the options of `Request`, with `raw` on."""
        request = PreparedRequest(replace(Request(text, raw=True), **options), self._client)
        prompts = []
        for index, piece in enumerate(request.pieces()):
            if piece.text:
                sequence = request.sequence(Attempt(request, piece, index, 0))
                if sequence.limit == request.request.max_frames:
                    sequence.reason = MAX_FRAMES
                pause_s = request.pause(piece) / self._model.sample_rate
                prompts.append(Prompt(piece.text, pause_s, sequence))
        return prompts

    def prefill(self, ids: Prompt | Sequence[int] | Array, rows: ArrayLike | None = None) -> Floats:
        """Starts afresh from a prompt, and gives its last hidden state, after the final norm.

        On a model that writes text, the prompt may be token ids. `rows`, one for each id, then
        take the place of the ids' own embeddings.
        """
        if isinstance(ids, Prompt):
            sequence = replace(ids._sequence, stop=deepcopy(ids._sequence.stop))
        else:
            sequence = self._from_ids(self._ids(ids), rows)
        prompt = [s for s in sequence.whole_prompt() if not self._is_for_codec(s)]
        require_room(sum(s.steps for s in prompt), self._loaded.room, "shorten the prompt")
        self._context, self._sequence, self._step = DrivenSlot(self._loaded), sequence, 0
        self._inputs, self._rule = sequence.all_inputs(), self._model.stop_rule(1)
        self._rule.start(0, sequence)
        self._context.run(*prompt)
        return self._read("hidden")

    def step(self, row: ArrayLike) -> Floats:
        """Appends one embedding row, and gives its hidden state."""
        self._require_prompt()
        require_room(self._context.positions + 1, self._loaded.room, "call prefill to start again")
        self._context.run(self._write("row", row), self._call("step"))
        return self._read("hidden")

    def frame(self, hidden: ArrayLike) -> Frame:
        """Draws the prompt's next frame from a hidden state."""
        sequence, step = self._require_prompt(), self._step
        if not sequence.inputs:
            raise InputError("frames need a prompt from `prompts`, which holds their settings")
        outputs = self._context.run(self._write("hidden", hidden), self._call("head"))
        slots, steps, limits = np.array([[0], [step], [sequence.limit]])
        stops = list(self._rule.check(slots, steps, limits, outputs))
        for _, limit, reason in stops:
            if limit <= sequence.limit and step < sequence.limit:
                sequence.limit, sequence.reason = int(limit), reason
        self._step += 1
        score = outputs["signals"][0, 0] if self._model.scores_end else bool(stops)
        end = sequence.reason if step >= sequence.limit else None
        return Frame(outputs["frame"][0], float(score), end)

    def feedback(self, frame: ArrayLike) -> Floats:
        """The row that `step` takes after a frame with these values."""
        return self._read("row", frame)

    def decoder(self, start: Prompt | bytes | None = None) -> Decoder:
        """With a prompt, it has heard that voice, as some models need. With a state, it resumes."""
        if not isinstance(start, bytes):
            segments = start._sequence.whole_prompt() if start else []
            return Decoder(self._loaded, list(filter(self._is_for_codec, segments)))
        try:
            state = np.load(io.BytesIO(start))
            heard, decoded = state["heard"], state["decoded"]
        except Exception:
            raise InputError("that is not a state from `Decoder.export`") from None
        frame = self._loaded.programs["codec"].inputs["frame"]
        heard = _numbers("the state's frames", heard, (len(heard), frame.channels), frame.dtype)
        priming = [Segment("codec", {"frame": heard}, len(heard))] if len(heard) else []
        decoder = Decoder(self._loaded, priming)
        decoder.decode(decoded)
        return decoder

    def encode_audio(self, recording: Source) -> Array:
        """A recording's frames, [frames, values], from the codec's encoder."""
        clip = read_whole(recording, _LONGEST_RECORDING_S)
        audio = resample(clip.audio, clip.rate, self._model.sample_rate)
        return self._model.encode_audio(audio, self._client.encode)

    def encode(self, text: str) -> list[int]:
        """Text stays text: the id of a control token comes from `control_tokens`."""
        if not isinstance(text, str):
            raise InputError(f"text must be a str, not {type(text).__name__}")
        return dialogue_of(self._client, "take token ids").encode(text)

    def decode(self, ids: Sequence[int] | Array) -> str:
        """Leaves out control tokens."""
        return dialogue_of(self._client, "take token ids").decode(self._ids(ids))

    def embed(self, ids: Sequence[int] | Array) -> Floats:
        """[len(ids), width]"""
        return dialogue_of(self._client, "take token ids").embed(self._ids(ids))

    def logits(self, hidden: ArrayLike) -> Floats:
        """One for each text token. The context stays as it is."""
        row = _numbers("hidden", hidden, (dialogue_of(self._client, "give text logits").width,))
        return np.asarray(
            self._context.run(Segment("logits", {"row": row}, 1), remember=False)["frame"][0]
        )

    def generate(
        self,
        ids: Sequence[int] | Array,
        *,
        mode: Mode = "sequential",
        max_steps: int | None = None,
        seed: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        options: Mapping[str, object] | None = None,
    ) -> Reply:
        """The model's own loop, from a prompt of token ids. This context stays as it is.

        The other arguments are those of `Engine.conversation`.
        """
        request = Request(
            "",
            seed=seed,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            repetition_penalty=repetition_penalty,
            options=options,
        )
        return reply_to_tokens(self._client, self._ids(ids), mode, max_steps, request)

    def _from_ids(self, ids: list[int], rows: ArrayLike | None) -> base.Sequence:
        if not ids:
            raise InputError("the prompt is empty; give at least one token id")
        require_room(len(ids), self._loaded.room, "shorten the prompt")
        shape = (len(ids), self._widths["row"].channels)
        given = self.embed(ids) if rows is None else _numbers("rows, one for each id,", rows, shape)
        return base.Sequence(None, [rows_segment(given)], {}, 0)

    def _ids(self, ids: Sequence[int] | Array) -> list[int]:
        size = dialogue_of(self._client, "take token ids").vocabulary
        listed = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if not isinstance(listed, list | tuple | range):
            raise InputError(f"ids must be a list of token ids, not {type(listed).__name__}")
        for id in listed:
            if not isinstance(id, int | np.integer) or not 0 <= id < size:
                raise InputError(f"token ids run from 0 to {size - 1}, unlike {id!r:.40}")
        return list(map(int, listed))

    def _require_prompt(self) -> base.Sequence:
        if self._sequence is None:
            raise InputError("there is no prompt to follow; call prefill first")
        return self._sequence

    def _is_for_codec(self, segment: Segment) -> bool:
        return self._loaded.programs[segment.program].stage == "codec"

    def _call(self, program: str) -> Segment:
        inputs, slots, steps = {}, np.array([0]), np.array([self._step])
        for name in self._loaded.programs[program].inputs:
            rows = self._rule.step_input(name, slots, steps)
            inputs[name] = self._inputs[name].take(steps, 0, mode="clip") if rows is None else rows
        return Segment(program, inputs, 1)

    def _write(self, name: str, given: ArrayLike) -> Segment:
        """The call that follows overwrites whichever of the two is not given."""
        inputs = {key: np.zeros(value.channels, np.float32) for key, value in self._widths.items()}
        return Segment("write", inputs | {name: _numbers(name, given, inputs[name].shape)}, 1)

    def _read(self, name: str, frame: ArrayLike | None = None) -> Floats:
        value = self._loaded.programs["read"].inputs["frame"]
        frame = np.zeros(value.channels) if frame is None else frame
        inputs = {"frame": _numbers("frame", frame, (value.channels,), value.dtype)}
        return np.asarray(self._context.run(Segment("read", inputs, 1), remember=False)[name][0])


def _numbers(
    name: str, given: ArrayLike, shape: tuple[int, ...] | None, dtype: str = "float32"
) -> Array:
    try:
        array = np.array(given, np.float32)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} must have the shape {list(shape)}, not {list(array.shape)}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must hold no NaN or infinite value")
    return array.astype(dtype)
