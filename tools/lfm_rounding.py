"""Shows that training takes away an LFM stack's sensitivity to rounding.

Trains a narrow stack with LFM2's published layers to predict the bytes of Python's own manual,
starting from sonant's random weights, and measures it with the CPU back end as it learns.

    python -m tools.lfm_rounding    # needs torch and transformers
"""

from dataclasses import replace
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

from sonant.backends.base import Batch, Capacity
from sonant.backends.cpu import CpuBackend
from sonant.backends.graph import Graph
from sonant.layers.transformer import transformer
from sonant.models.lfm.lfm2.config import SIZES
from sonant.weights.checkpoint import Checkpoint, ComputedTensor, Origin, random_tensor
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK, from_bf16, quantize

NARROW = {
    "hidden_size": 64,
    "intermediate_size": 384,
    "block_multiple_of": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 256,
}
MEASURED_STEPS = (0, 100, 500)
LENGTH, HELD_OUT, BATCH = 64, 64, 8
NOISE = 1e-3


def hidden_states(arrays, texts, precision, version):
    shape, g = replace(SIZES.lfm, **NARROW), Graph("prefill")
    tensors = {name: ComputedTensor(array.shape, array.copy) for name, array in arrays.items()}
    w = Checkpoint(tensors, Origin(__name__, version), part="backbone")
    x = transformer(g, g.input("rows", shape.hidden_size), shape.blocks(w))
    programs = {"stack": g.finish(hidden=g.norm(x, shape.final_norm(w)))}
    runtime = CpuBackend(1).load(programs, w.origin, precision, Capacity(1, 1 << 24, batch=1))
    batch = Batch([runtime.open(LENGTH)], [0], [LENGTH])
    return np.array([runtime.run("stack", batch, {"rows": t}).result()["hidden"] for t in texts])


def rounded(array):
    """A block's matrix as int8 stores it. Anything else stays."""
    if array.ndim != 2:
        return array
    levels, scales = quantize(array.reshape(len(array), -1, BLOCK), "int8")
    return (levels * from_bf16(scales)[..., None]).reshape(array.shape)


def measure(model, held_out):
    arrays = {name: tensor.numpy() for name, tensor in model.model.state_dict().items()}
    rows = arrays.pop("embed_tokens.weight")[held_out.numpy()]
    noise = np.random.RandomState(0).standard_normal(rows.shape) * NOISE * rows.std()

    def run(arrays, rows, precision):
        # The packed-weight cache is told of changed weights by their version.
        version = repr([float(array.sum()) for array in arrays.values()])
        return hidden_states(arrays, rows, precision, version)

    def error(*arguments):
        return np.linalg.norm(run(*arguments) - exact) / np.linalg.norm(exact)

    fp32, int8 = Precision(), Precision(backbone="int8", kv="bf16")
    exact = run(arrays, rows, fp32)
    return (
        f"loss {model(held_out, labels=held_out).loss:.2f}, "
        f"noise grows {error(arrays, (rows + noise).astype(np.float32), fp32) / NOISE:.1f} times, "
        f"int8 weights {error({n: rounded(a) for n, a in arrays.items()}, rows, fp32):.1%}, "
        f"with int8 activations {error(arrays, rows, int8):.1%}"
    )


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    text = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode()))
    text, held_out = text[: -HELD_OUT * LENGTH], text[-HELD_OUT * LENGTH :].view(-1, LENGTH)
    kinds = list(SIZES.lfm.layer_types)
    config = transformers.Lfm2Config(
        **NARROW, layer_types=kinds, num_hidden_layers=len(kinds), use_cache=False
    )
    model = transformers.Lfm2ForCausalLM(config)
    shapes = {name: tuple(tensor.shape) for name, tensor in model.model.state_dict().items()}
    model.model.load_state_dict({n: torch.tensor(random_tensor(n, s)) for n, s in shapes.items()})
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3, (0.9, 0.95), weight_decay=0.1)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.02, total_iters=50)
    for step in range(MEASURED_STEPS[-1] + 1):
        if step in MEASURED_STEPS:
            with torch.no_grad():
                print(f"step {step}: {measure(model, held_out)}", flush=True)
        starts = torch.randint(len(text) - LENGTH, (BATCH,))
        batch = torch.stack([text[start : start + LENGTH] for start in starts])
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        warm_up.step()


if __name__ == "__main__":
    main()
