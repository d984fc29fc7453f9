"""Folds into an embedding table the work that depends only on the code that is looked up.

A depth decoder rereads its weights for every codebook, so each matmul that becomes a look-up saves
its bytes many times a frame. The price is a larger table, of which a frame reads one row.
"""

from dataclasses import replace

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Norm, Value
from sonant.layers.transformer import Block
from sonant.weights.checkpoint import Matrix


def projected_table(table: Matrix, projection: Matrix) -> Matrix:
    """Each row after `projection` and its bias."""
    return replace(
        table,
        name=f"{projection.name}({table.name})",
        inputs=projection.outputs,
        read=lambda: _project(table.values()[:, 0], projection),
    )


def embed_for_block(g: Graph, code: Value, table: Matrix, block: Block) -> tuple[Value, Value]:
    """A code's row, and `block`'s input projection of it, from one look-up."""
    in_proj = block.mixer.in_proj

    def read() -> Floats:
        rows = table.values()[:, 0]
        return np.hstack([rows, _project(_normalize(rows, block.mixer_norm), in_proj)])

    name, width = f"{table.name}|{in_proj.name}(norm {block.mixer_norm.eps})", table.inputs
    both = g.embed(code, Matrix(name, table.outputs, width + in_proj.outputs, read, in_proj.part))
    return g.columns(both, 0, width), g.columns(both, width, in_proj.outputs)


def _project(rows: Floats, projection: Matrix) -> Floats:
    projected: Floats = rows @ projection.values()[:, 0].T
    return projected if projection.bias is None else projected + projection.bias


def _normalize(rows: Floats, norm: Norm) -> Floats:
    if norm.kind == "layer":
        rows = rows - rows.mean(1, keepdims=True)
    rows = rows / np.sqrt(np.square(rows).mean(1, keepdims=True) + np.float32(norm.eps))
    rows = rows if norm.gain is None else rows * norm.gain
    return np.asarray(rows if norm.bias is None else rows + norm.bias)
