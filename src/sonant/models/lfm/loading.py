"""What the two generations' files have in common."""

from collections.abc import Mapping

from sonant.weights.checkpoint import Checkpoint, Origin, Tensor

LICENCE = "LFM Open License v1.0: no commercial use with yearly revenue of USD 10M or more"
TOKENIZER = "tokenizer.json"
# These serve only training or the codec's encoder, so converters drop them.
_NEVER_READ = (
    r"^audio_embedding\.(to_logits|embedding_norm)|^audio_loss_weights|^codebook_offsets"
    r"|num_batches_tracked$|^codec\.lfm\.embed_tokens"
    r"|^codec\.(encoder\.lfm|frontend|to_quantizer|quantizer\.project_in)\."
)


def joined(main: Mapping[str, Tensor], codec: Mapping[str, Tensor], origin: Origin) -> Checkpoint:
    """One checkpoint, with the codec's tensors under `codec`."""
    # Each codebook's head is tied to its table, and most tools save such a pair once.
    tables = {name: t for name, t in main.items() if name.startswith("depth_embeddings.")}
    heads = {name.replace(".embedding.", ".to_logits."): t for name, t in tables.items()}
    tensors = {**heads, **main, **{f"codec.{name}": t for name, t in codec.items()}}
    return Checkpoint(tensors, origin, optional=_NEVER_READ)
