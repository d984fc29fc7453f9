"""Pocket TTS as programs: a transformer, and a flow head that draws one latent."""

from dataclasses import replace

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program, resources
from sonant.backends.ops import KvCache, Norm, State, Value
from sonant.layers.transformer import layer_norm, transformer
from sonant.models.pocket.config import Config, Flow
from sonant.weights.checkpoint import Checkpoint, Matrix, stack

_TIME_INPUTS = {"lsd": 2, "flow_matching": 1, "drifting": 0, "pointwise": 0}
_TIME_FREQUENCIES = 128
_HEAD_EPS = 1e-6


def programs(w: Checkpoint, config: Config, flow_steps: int) -> dict[str, Program]:
    lm, width = w.at("flow_lm", "backbone"), config.flow_lm.transformer.d_model
    latent_size, z_dim = config.mimi.quantizer.dimension, config.flow_lm.z_dim
    blocks = config.flow_lm.transformer.blocks(lm.at("transformer"), layer_scale=False)
    out_norm = layer_norm(lm, "out_norm", width)
    z_proj = lm.linear("z_proj", z_dim, width, part="exact") if z_dim else None
    hidden, feedback = State(1, z_dim or width), State(1, width)

    def backbone(g: Graph, x: Value) -> Program:
        x = transformer(g, x, blocks, last_row=x.stepped)
        g.store(g.linear(x, z_proj, norm=out_norm) if z_proj else g.norm(x, out_norm), hidden)
        return g.finish()

    prefill, step, head = Graph("prefill"), Graph("frame"), Graph("frame")
    embed = lm.linear("input_linear", width, latent_size, part="exact")
    condition = head.load(hidden)
    eos = head.linear(condition, lm.linear("out_eos", 1, hidden.channels, bias=True, part="exact"))
    noise = head.input("noise", latent_size)
    drawn = _flow(
        head, condition, noise, lm.at("flow_net", "head"), config.flow_lm.flow, flow_steps
    )
    head.store(head.linear(drawn, embed), feedback)
    reading = backbone(prefill, prefill.input("rows", width))
    return {
        "restore": _restore(resources([reading], KvCache)),
        "prefill": reading,
        "step": backbone(step, step.load(feedback)),
        "head": head.finish(frame=drawn, signals=eos),
    }


def _flow(g: Graph, condition: Value, x: Value, w: Checkpoint, flow: Flow, steps: int) -> Value:
    times = _TIME_INPUTS[flow.type]
    steps = steps if times else 1
    embed = w.linear("cond_embed", flow.dim, condition.channels, bias=True)
    for index in range(steps):
        moments = [(index + which) / steps for which in range(times)]
        # The time embeddings are constants, so they join the bias.
        shifts = [_time(w.at(f"time_embed.{i}"), t, flow.dim) for i, t in enumerate(moments)]
        timed = replace(embed, bias=embed.bias + np.mean(shifts, 0)) if times else embed
        y = g.linear(condition, timed, activation="silu")
        features, last = _flow_net(g, x, y, w, flow.depth)
        share = g.constant(np.full(x.channels, 1 / steps, np.float32)) if steps > 1 else None
        x = g.linear(features, last, gate=share, add=None if flow.type == "drifting" else x)
    return x


def _flow_net(g: Graph, x: Value, y: Value, w: Checkpoint, depth: int) -> tuple[Value, Matrix]:
    """All but the last matmul, which the sampler fuses with its own update."""
    width, latent_size = y.channels, x.channels
    blocks, final = [w.at(f"res_blocks.{i}") for i in range(depth)], w.at("final_layer")
    modulators = [
        layer.linear("adaLN_modulation.1", (2 if layer is final else 3) * width, width, bias=True)
        for layer in (*blocks, final)
    ]
    modulation = g.linear(y, stack(modulators))
    parts = (g.columns(modulation, first, width) for first in range(0, modulation.channels, width))
    x = g.linear(x, w.linear("input_proj", width, latent_size, bias=True, part="exact"))
    for block in blocks:
        norm = layer_norm(block, "in_ln", width, _HEAD_EPS)
        h = g.norm(x, norm, shift=next(parts), scale=next(parts))
        h = g.linear(h, block.linear("mlp.0", width, width, bias=True), activation="silu")
        x = g.linear(h, block.linear("mlp.2", width, width, bias=True), gate=next(parts), add=x)
    x = g.norm(x, Norm("layer", _HEAD_EPS), shift=next(parts), scale=next(parts))
    return x, final.linear("linear", latent_size, width, bias=True, part="exact")


def _time(w: Checkpoint, moment: float, width: int) -> Floats:
    def linear(name: str, x: Floats) -> Floats:
        weight = w.array(f"{name}.weight", width, len(x))
        # Not `@`: that would wake BLAS threads, which then spin beside our own.
        return np.asarray(np.einsum("oi,i", weight, x) + w.array(f"{name}.bias", width))

    angles = moment * w.array("freqs", _TIME_FREQUENCIES)
    x = linear("mlp.0", np.concatenate([np.cos(angles), np.sin(angles)]))
    x = linear("mlp.2", x / (1 + np.exp(-x)))
    return np.asarray(x * w.array("mlp.3.alpha", width) / np.sqrt(1e-5 + x.var(ddof=1)))


def _restore(caches: list[KvCache]) -> Program:
    """Loads a voice file: for each position, every layer's keys and values side by side."""
    g, width = Graph("prefill"), 2 * caches[0].heads * caches[0].head_size
    stored = g.input("keys_and_values", len(caches) * width)
    for index, cache in enumerate(caches):
        g.write_kv(g.columns(stored, index * width, width), cache)
    return g.finish()
