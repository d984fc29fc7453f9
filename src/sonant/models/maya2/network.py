"""Maya 2 as programs: a Qwen3 backbone, the first codebook's head, the depth decoder and Mimi."""

from functools import reduce

from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Norm, State, Value
from sonant.layers.transformer import transformer
from sonant.models.codes import class_bias, sampler_inputs
from sonant.models.maya2.config import CODEBOOK_SIZE, CODEBOOKS, Config
from sonant.models.maya2.depth import depth_codes
from sonant.weights.checkpoint import Checkpoint

# PyTorch's default for fp32, which the makers' norm of audio rows uses at every precision.
AUDIO_EPS = 2**-23
_END_OF_AUDIO = CODEBOOK_SIZE


def speech_programs(w: Checkpoint, config: Config, penalty_window: int) -> dict[str, Program]:
    """A prompt's position is either a row, with codes of -1, or a frame, with a row of zeros."""
    lm, width = w.at("backbone.lm.model", "backbone"), config.backbone.hidden_size
    blocks, final_norm = config.backbone.blocks(lm), config.backbone.final_norm(lm)
    table = w.linear("audio_in.table", CODEBOOKS * CODEBOOK_SIZE, width, part="backbone")
    # The makers divide a frame's sum by the root of its count, which only rescales the epsilon.
    audio_norm = Norm("rms", CODEBOOKS * AUDIO_EPS, w.array("audio_in.norm.weight", width))
    hidden, feedback = State(1, width), State(1, width)
    speaker = State(1, config.depth_layers * config.depth_width)

    def backbone(g: Graph, x: Value) -> Program:
        g.store(g.norm(transformer(g, x, blocks, last_row=x.stepped), final_norm), hidden)
        return g.finish()

    prefill, step, head = Graph("prefill"), Graph("frame"), Graph("frame")
    prefill.store(prefill.input("speaker", speaker.channels, stepped=False), speaker)
    frames = prefill.embed(prefill.input("codes", CODEBOOKS, dtype="int32"), table, CODEBOOK_SIZE)
    rows = prefill.norm(frames, audio_norm, add=prefill.input("rows", width))

    frame, signals = _frame(head, w, config, head.load(hidden), head.load(speaker), penalty_window)
    head.store(head.embed(frame, table, CODEBOOK_SIZE), feedback)
    return {
        "prefill": backbone(prefill, rows),
        "step": backbone(step, step.norm(step.load(feedback), audio_norm)),
        "head": head.finish(frame=frame, signals=signals),
    }


def _frame(
    g: Graph, w: Checkpoint, config: Config, hidden: Value, speaker: Value, penalty_window: int
) -> tuple[Value, Value]:
    """The codes; and the probability of end-of-audio, beside whether it is the top class."""
    classes, end = CODEBOOK_SIZE + 1, State(1, 2)
    first_settings, *depth_settings = sampler_inputs(g, "samplers", CODEBOOKS)
    boost = class_bias(g, g.input("end_boost", 1), classes, _END_OF_AUDIO)
    first_head = w.linear("backbone.cb0_head", classes, hidden.channels, part="head")
    logits = g.linear(hidden, first_head, add=boost)
    first = g.sample(logits, first_settings, memory=penalty_window, additive=True, end=end)
    codes = depth_codes(g, w.at("depth", "head"), config, hidden, first, speaker, depth_settings)
    return reduce(g.beside, codes), g.load(end)
