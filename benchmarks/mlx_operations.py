"""Counts the MLX operations in one call of each program, at the published sizes.

    python benchmarks/mlx_operations.py --baseline ../release/.venv/bin/python

It needs no GPU and little memory, since graphs are traced and fused but never evaluated. The host
issues every operation again in every call, so their number is a cost on any GPU.

- Operations are all the nodes of the graph, views included.
- Kernels are the launches among them, where a concatenation takes one for each input.
- Fused are the different sequences of elementwise operations, each of which a GPU must compile.

MLX's CPU build spells out attention, RoPE and norms, so each is replaced by one node, as on Metal.
"""

import argparse
import io
import json
import re
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from sonant.backends.base import Batch
from sonant.backends.mlx import MlxBackend, weights
from sonant.backends.ops import SAMPLE_SETTINGS
from sonant.models import registry
from sonant.weights.precision import parse_precision

MODELS = ["pocket-tts", "qwen3-tts:0.6b", "maya2", "lfm2-audio", "lfm3-audio"]
# The steps that each request takes in a call.
PROGRAMS = {"prefill": 30, "step": 1, "head": 1, "codec": 2}
_FAST = ("rms_norm", "layer_norm", "rope", "scaled_dot_product_attention")
_VIEWS = {"AsStrided", "Broadcast", "ExpandDims", "Flatten", "Reshape", "Slice", "Split"}
_VIEWS |= {"Squeeze", "Transpose", "Unflatten"}
# These write an offset or the padding first.
_TWO_KERNELS = {"DynamicSliceUpdate", "Pad"}
_USUAL = {"temperature": 0.9, "top_k": 50, "top_p": 1, "penalty": 1, "draw": 0.5, "forced": -1}


def _one_node(x, *rest, **options):
    operands = [array for array in (*rest, *options.values()) if isinstance(array, mx.array)]
    return mx.depends(x, [x, *operands])


def _hollow(data, matrix, format):
    """A matrix that takes no memory."""

    def filled(columns, dtype):
        array = mx.broadcast_to(mx.array(0, dtype), (matrix.outputs, columns))
        mx.eval(array)
        return array

    depth = matrix.taps * matrix.inputs
    if format not in weights._INTEGERS:
        return weights.Dense(filled(depth, mx.bfloat16 if format == "bf16" else mx.float32))
    bits, block = weights._INTEGERS[format]
    scales = filled(blocks := -(-depth // block), mx.float32)
    levels = filled(blocks * block * bits // 32, mx.uint32)
    return weights.Quantized(levels, scales, scales, bits, block)


def load(programs, origin, precision):
    with (
        patch.object(weights, "cached_arrays", lambda *_: defaultdict(bytes)),
        patch.object(weights, "_unpack", _hollow),
    ):
        backend = MlxBackend()
        return backend.load(programs, origin, precision, backend.capacity(8, None))


@contextmanager
def _launches():
    """Collects what would have been evaluated."""
    launched = []
    with ExitStack() as stack:
        stack.enter_context(patch.object(mx, "async_eval", lambda *arrays: launched.append(arrays)))
        stack.enter_context(patch.object(mx, "eval", lambda *arrays: None))
        for name in _FAST:
            stack.enter_context(patch.object(mx.fast, name, _one_node))
        yield launched


def _nodes(arrays):
    """How many nodes there are of each kind, and the kernels that they launch."""
    leaves = [leaf for _, leaf in tree_flatten(arrays) if leaf is not None]
    mx.export_to_dot(dot := io.StringIO(), leaves)
    nodes, kernels = Counter(), 0
    for name, inputs in re.findall(r'label ="(\w+)".*\n((?:".*\n)*)', dot.getvalue()):
        nodes[name] += 1
        launches = inputs.count("\n") if name == "Concatenate" else 1 + (name in _TWO_KERNELS)
        kernels += 0 if name in _VIEWS else launches
    return nodes, kernels


def usual_inputs(program, requests, steps):
    inputs = {}
    for name, value in program.inputs.items():
        rows = np.zeros((value.count(requests * steps, requests), value.channels), value.dtype)
        if "sampler" in name:
            rows.reshape(-1, len(SAMPLE_SETTINGS))[:] = [_USUAL[key] for key in SAMPLE_SETTINGS]
        inputs[name] = rows
    return inputs


def count(runtime, name, program, requests, steps):
    """The second of two calls, since the first also makes the requests' state."""
    slots, totals = [runtime.open(2 * steps) for _ in range(requests)], []
    with _launches() as launched:
        for start in (0, steps):
            batch = Batch(slots, [start] * requests, [steps] * requests)
            runtime.run(name, batch, usual_inputs(program, requests, steps))
            totals.append(_nodes(launched))
    for slot in slots:
        runtime.close(slot)
    (earlier, earlier_kernels), (nodes, kernels) = totals
    nodes -= earlier
    fused = sum(name.startswith("Compiled") for name in nodes)
    return {"operations": nodes.total(), "kernels": kernels - earlier_kernels, "fused": fused}


def counts(models, precision, streams):
    formats, found = parse_precision(precision, auto="int8", fast_codec="fp32"), {}
    for model in (registry.load_random(name, {}) for name in models):
        for requests in streams:
            for name, steps in PROGRAMS.items():
                program = model.programs[name]
                runtime = load({name: program}, model.origin, formats)
                row = f"{model.name} | {requests} | {name}"
                found[row] = count(runtime, name, program, requests, steps)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 8], choices=range(1, 9))
    parser.add_argument("--baseline", metavar="PYTHON", help="one that has another sonant")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    found, baseline = counts(given.models, given.precision, given.streams), None
    if given.json:
        print(json.dumps(found))
        return
    if given.baseline:
        command = [given.baseline, __file__, *given.models, "--precision", given.precision]
        command += ["--json", "--streams", *map(str, given.streams)]
        baseline = json.loads(subprocess.check_output(command))
    print("| Model | Streams | Program | Operations | Kernels | Fused |\n|---|---|---|---|---|---|")
    for row, figures in found.items():
        cells = [
            f"{value} (baseline {baseline[row][key]})" if baseline else str(value)
            for key, value in figures.items()
        ]
        print(f"| {row} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
