"""The original LFM2 decodes with Mimi."""

from sonant.backends.graph import Program
from sonant.layers.mimi import Mimi
from sonant.weights.checkpoint import Checkpoint

FILE = "tokenizer-e351c8d8-checkpoint125.safetensors"
SHAPE = Mimi()


def decoder(w: Checkpoint, codebooks: int) -> Program:
    SHAPE.encoder(w, codebooks)  # Nothing runs it, but its tensors are in the file.
    return SHAPE.decoder(w, codebooks)
