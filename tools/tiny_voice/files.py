"""What the steps hand to each other. Some of it is pickled, so read only your own."""

import lzma
import pickle

from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer


def write_corpus(folder, texts, phonemes):
    packed = lzma.compress(pickle.dumps([texts, phonemes]), preset=2)
    (folder / "corpus.pkl.xz").write_bytes(packed)


def read_corpus(folder):
    """The texts, and each one's phoneme ids."""
    return pickle.loads(lzma.decompress((folder / "corpus.pkl.xz").read_bytes()))


def read_tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def write_weights(network, path):
    state = network.state_dict().items()
    save_file({name: x.half() if x.is_floating_point() else x for name, x in state}, path)


def restored(network, path):
    network.load_state_dict(load_file(path))
    return network
