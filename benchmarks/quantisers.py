"""Judges weight formats on trained weights: SmolLM2-135M, run through the CPU's own kernels.

    python benchmarks/quantisers.py [TEXT_FILE ...]

Prints the mean KL divergence of each format's next-token distribution from fp32's. llama.cpp's
formats are applied to the weights and then run in fp32, which spares them the rounding of
activations that llama.cpp and our kernels both have.
"""

import argparse
import json
import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from sonant.backends import ops
from sonant.backends.base import Batch, Capacity
from sonant.backends.cpu import CpuBackend
from sonant.backends.graph import Graph
from sonant.layers.qwen3 import Qwen3
from sonant.layers.transformer import transformer
from sonant.weights.checkpoint import Checkpoint, Origin
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK
from sonant.weights.tensors import open_tensors

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TESTS = Path(__file__).parents[1] / "tests"
TEXTS = [TESTS / "data/story.txt", TESTS / "narration/lantern.txt"]
CONTEXT = 256
SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
SIZES += "num_key_value_heads", "rms_norm_eps", "rope_theta"


def language_model(folder):
    """Llama's architecture is Qwen3's without the norms of queries and keys."""
    config = json.loads((folder / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    shape = Qwen3(head_dim=head_size, **{key: config[key] for key in SIZES})
    tensors = open_tensors(folder / "model.safetensors")
    g, w = Graph("prefill"), Checkpoint(tensors, Origin(MODEL, "1")).at("model", "backbone")
    table = w.linear("embed_tokens", config["vocab_size"], shape.hidden_size)
    x = g.embed(g.input("ids", 1, dtype="int32"), table)
    x = transformer(g, x, shape.blocks(w, head_norms=False))
    return g.finish(logits=g.linear(x, table, norm=shape.final_norm(w)))


def rounded_as_ggml(blocks, bits):
    peaks = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1)
    steps = peaks / -8 if bits == 4 else abs(peaks) / 127
    levels = np.rint(blocks / np.where(steps == 0, 1, steps)).clip(max=2 ** (bits - 1) - 1)
    return levels * steps.astype(np.float16)


def with_rounded_weights(program, rounded):
    def changed(op):
        if not isinstance(op, ops.Linear):
            return op
        read = lambda: rounded(op.weight.values().reshape(-1, BLOCK))  # noqa: E731
        return replace(op, weight=replace(op.weight, read=read))

    return replace(program, ops=tuple(map(changed, program.ops)))


def log_probabilities(program, label, precision, passages):
    capacity = Capacity(1, 1 << 30, prefill_steps=CONTEXT)
    runtime = CpuBackend().load({"it": program}, Origin(label, "1"), precision, capacity)
    slot = runtime.open(CONTEXT)
    for ids in passages:
        logits = runtime.run("it", Batch([slot], [0], [len(ids)]), {"ids": ids}).result()["logits"]
        logits -= logits.max(1, keepdims=True)
        yield logits - np.log(np.exp(logits).sum(1, keepdims=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", nargs="*", type=Path, default=TEXTS)
    texts = parser.parse_args().texts
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    text = "\n".join(path.read_text(encoding="utf-8") for path in texts)
    ids = np.array(Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids)
    passages = np.split(ids, range(CONTEXT, len(ids), CONTEXT))
    program = language_model(folder)
    exact = np.concatenate(list(log_probabilities(program, "fp32", Precision(), passages)))
    guessed = exact[np.arange(len(ids) - 1), ids[1:]]
    print(
        f"{len(ids)} tokens, with a perplexity of {np.exp(-np.median(guessed)):.1f} at the median"
    )

    def report(label, program, precision):
        found = np.concatenate(list(log_probabilities(program, label, precision, passages)))
        divergence = np.vecdot(np.exp(exact), exact - found).mean()
        agreement = (found.argmax(1) == exact.argmax(1)).mean()
        print(f"{label:<20} KL {divergence:.5f}   same top token {agreement:.1%}", flush=True)

    for bits in (8, 4):
        format = f"int{bits}"
        theirs = with_rounded_weights(program, partial(rounded_as_ggml, bits=bits))
        report(f"Q{bits}_0, weights only", theirs, Precision())
        report(format, program, Precision(backbone=format, kv="bf16"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SONANT_HOME"]:  # For the packed weights.
        main()
