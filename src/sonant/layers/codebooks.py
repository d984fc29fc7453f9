"""Residual vector quantisers, which turn latents into codes and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from sonant.arrays import Floats, Ints
from sonant.backends.graph import Graph
from sonant.backends.ops import Value
from sonant.layers.convolution import convolution
from sonant.weights.checkpoint import Checkpoint, Matrix, stack

_LEAST_USAGE = 1e-5


def codebook(w: Checkpoint, sums_name: str, entries: int, width: int) -> Matrix:
    """Each entry is stored as a sum, beside the count that it is to be divided by."""
    sums, usage = w.tensor(sums_name, entries, width), w.tensor("cluster_usage", entries)

    def read() -> Floats:
        return np.asarray(sums.read() / np.maximum(usage.read(), _LEAST_USAGE)[:, None])

    return Matrix(w.prefix + sums_name, entries, width, read, "exact")


@dataclass(frozen=True)
class Quantizer:
    """Codebooks that each refine the one before, and the projections to and from their space."""

    in_proj: Matrix
    books: Sequence[Matrix]
    outward: Matrix

    @classmethod
    def read(cls, w: Checkpoint, books: Sequence[Matrix], latent_size: int) -> "Quantizer":
        width = books[0].inputs
        in_proj = convolution(w, "input_proj", width, latent_size, 1, bias=False)
        return cls(in_proj, books, convolution(w, "output_proj", latent_size, width, 1, bias=False))

    def nearest(self, projected: Floats) -> Ints:
        """[frames, books], from rows that have been through `in_proj`."""
        codes, residual = [], projected
        for book in self.books:
            entries = book.values()[:, 0]
            # Not `@`: that would wake BLAS threads, which then spin beside our own.
            likeness = np.vecdot(entries[:, None], residual)
            codes.append((likeness - np.vecdot(entries, entries)[:, None] / 2).argmax(0))
            residual = residual - entries[codes[-1]]
        return np.stack(codes, 1).astype(np.int32)


def dequantize(g: Graph, codes: Value, quantizers: Sequence[Quantizer]) -> Value:
    """The sum of the quantisers' latents. `codes` has a channel for each of their books in turn."""
    latents, first = [], 0
    for quantizer in quantizers:
        own = g.columns(codes, first, len(quantizer.books))
        summed = g.embed(own, stack(quantizer.books), quantizer.books[0].outputs)
        latents.append(g.linear(summed, quantizer.outward))
        first += own.channels
    return reduce(g.add, latents)
