"""What the two generations' files have in common."""

from collections.abc import Mapping

from sonant.weights.checkpoint import Checkpoint, Origin, Tensor

LICENCE = "LFM Open License v1.0: no commercial use with yearly revenue of USD 10M or more"
TOKENIZER = "tokenizer.json"


def joined(main: Mapping[str, Tensor], codec: Mapping[str, Tensor], origin: Origin) -> Checkpoint:
    """One checkpoint, with the codec's tensors under `codec`."""
    return Checkpoint({**main, **{f"codec.{name}": t for name, t in codec.items()}}, origin)
