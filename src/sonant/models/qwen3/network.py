"""The talker, which draws each frame's first code, and the predictor, which draws the rest.

Text reaches the programs as rows of the text table, less its padding row. So zeros are padding, and
the large table stays on disk.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import State, Value
from sonant.layers.tables import embed_for_block, projected_table
from sonant.layers.transformer import backbone_program, transformer
from sonant.models.codes import end_bias, nan_probe, sampler_inputs
from sonant.models.qwen3.config import Talker
from sonant.weights.checkpoint import Checkpoint, Matrix, stack

# The repetition penalty counts every code of a piece.
_WHOLE_PIECE = 1 << 20


def programs(w: Checkpoint, shape: Talker, padding: Floats) -> dict[str, Program]:
    network = _Network(w.at("talker", "backbone"), shape, padding)
    return {"prefill": network.prefill(), "step": network.step(), "head": network.head()}


class _Network:
    def __init__(self, w: Checkpoint, shape: Talker, padding: Floats) -> None:
        self._w, self._shape, self._padding = w, shape, padding
        width, size = shape.hidden_size, shape.codebook_size
        self._blocks = shape.blocks(w.at("model"))
        self._hidden, self._feedback = State(1, width), State(1, width)
        # Past its codes, the talker's own table holds the controls and the preset speakers.
        self._controls = w.linear("model.codec_embedding", shape.vocab_size, width)
        self._tables = [_rows(self._controls, size)] + [
            w.linear(f"code_predictor.model.codec_embedding.{index}", size, width)
            for index in range(shape.num_code_groups - 1)
        ]

    def prefill(self) -> Program:
        g = Graph("prefill")
        frame = g.input("frame", len(self._tables), dtype="int32")
        control = g.embed(g.input("control", 1, dtype="int32"), self._controls)
        sound = g.add(self._frame_row(g, frame), control)
        return self._talk(g, g.add(sound, g.input("speaker", sound.channels)))

    def step(self) -> Program:
        g = Graph("frame")
        return self._talk(g, g.load(self._feedback))

    def head(self) -> Program:
        """The class after the last code is the end of speech."""
        g, shape = Graph("frame"), self._shape
        samplers = sampler_inputs(g, "samplers", shape.num_code_groups)
        hidden, size = g.load(self._hidden), shape.codebook_size
        head = self._w.linear("codec_head", shape.vocab_size, hidden.channels, part="head")
        # Every other class is banned, so its logit is never computed.
        allowed = _rows(head, size, shape.codec_eos_token_id)
        logits = g.linear(hidden, allowed, add=end_bias(g, "end_bias", size + 1))
        first = g.sample(logits, samplers[0], memory=_WHOLE_PIECE)
        frame, predicted = self._predict(g, hidden, first, samplers[1:])
        g.store(self._frame_row(g, frame), self._feedback)
        return g.finish(
            frame=frame, signals=g.concat(nan_probe(g, hidden), nan_probe(g, predicted))
        )

    def _talk(self, g: Graph, sound: Value) -> Program:
        w, wide = self._w.at("text_projection"), self._shape.text_hidden_size
        text = g.add(g.input("text", wide), g.constant(self._padding))
        text = g.linear(text, w.linear("linear_fc1", wide, wide, bias=True), activation="silu")
        x = g.linear(text, w.linear("linear_fc2", sound.channels, wide, bias=True), add=sound)
        norm = self._shape.final_norm(self._w.at("model"))
        return backbone_program(g, x, self._blocks, norm, self._hidden)

    def _frame_row(self, g: Graph, frame: Value) -> Value:
        return g.embed(frame, stack(self._tables), self._shape.codebook_size)

    def _predict(
        self, g: Graph, hidden: Value, first: Value, samplers: Sequence[Value]
    ) -> tuple[Value, Value]:
        """The whole frame, and the state that its last code came from."""
        w, shape = self._w.at("code_predictor", "head"), self._shape.code_predictor_config
        tables, width = self._tables, shape.hidden_size
        if hidden.channels != width:
            narrow = w.linear("small_to_mtp_projection", width, hidden.channels, bias=True)
            hidden, tables = g.linear(hidden, narrow), [projected_table(t, narrow) for t in tables]
        blocks, norm = shape.blocks(w.at("model"), len(tables)), shape.final_norm(w.at("model"))
        codes = [first]
        for index, sampler in enumerate(samplers):
            if index:
                x, qkv = embed_for_block(g, codes[-1], tables[index], blocks[0])
                x = transformer(g, x, blocks, position=index + 1, projected=qkv)
            else:
                x = g.concat_rows(hidden, g.embed(first, tables[0]))
                x = transformer(g, x, blocks, position=0, last_row=True)
            logits = g.linear(x, w.linear(f"lm_head.{index}", shape.vocab_size, width), norm=norm)
            codes.append(g.sample(logits, sampler))
        return reduce(g.concat, codes), x


def _rows(matrix: Matrix, count: int, *more: int) -> Matrix:
    """The first `count` rows, and then `more`."""
    return replace(
        matrix,
        name=f"{matrix.name}[:{count},{more}]",
        outputs=count + len(more),
        read=lambda: matrix.values()[[*range(count), *more]],
    )
