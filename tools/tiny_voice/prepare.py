"""Builds the corpus, its tokenizer and its phonemes, and packs the teachers. Needs no GPU."""

import argparse
import json
import pickle
import random
from pathlib import Path

import numpy as np
import onnx
from config import MAX_TOKENS, VOCABULARY, VOICES
from corpus import build_corpus
from files import write_corpus
from onnx import helper, numpy_helper
from piper.phonemize_espeak import EspeakPhonemizer
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

_LARGE = 20000  # elements in a weight


def train_tokenizer(texts):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=["<unk>"], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def phonemize(texts, piper_config):
    ids = json.loads(piper_config.read_text(encoding="utf-8"))["phoneme_id_map"]
    espeak = EspeakPhonemizer()
    for text in texts:
        phonemes = " ".join("".join(sentence) for sentence in espeak.phonemize("en", text))
        yield bytes(ids[phoneme][0] for phoneme in phonemes if phoneme in ids)


def pack_teacher(path):
    """The ONNX graph as plain data, so that the training machine needs only PyTorch to run it."""
    graph = onnx.load(path).graph
    nodes = [
        (node.op_type, list(node.input), list(node.output), _attributes(node))
        for node in graph.node
    ]
    return nodes, {tensor.name: _pack_weight(tensor) for tensor in graph.initializer}


def _attributes(node):
    values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return {
        name: numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        for name, value in values.items()
    }


def _pack_weight(tensor):
    """Values and any scale. Large convolutions are int8, except the vocoder's and durations'."""
    weight = numpy_helper.to_array(tensor)
    if weight.size <= _LARGE:
        return weight, None
    if weight.ndim != 3 or tensor.name.startswith(("dec.", "dp.")):
        return weight.astype(np.float16), None
    scale = np.abs(weight).max((1, 2), keepdims=True) / 127 + 1e-12
    return np.round(weight / scale).astype(np.int8), scale


def main(text_dir, wordnet_dir, piper_dir, held_out, out):
    out.mkdir(parents=True, exist_ok=True)
    texts = build_corpus(text_dir, wordnet_dir, held_out, random.Random(0))
    tokenizer = train_tokenizer(texts)
    tokenizer.save(str(out / "tokenizer.json"))
    encoded = zip(texts, tokenizer.encode_batch(texts), strict=True)
    texts = tuple(text for text, tokens in encoded if len(tokens.ids) <= MAX_TOKENS)
    write_corpus(out, texts, tuple(phonemize(texts, piper_dir / "ljspeech.onnx.json")))
    for voice in VOICES:
        (out / f"{voice}.pkl").write_bytes(pickle.dumps(pack_teacher(piper_dir / f"{voice}.onnx")))
    print(len(texts), "utterances,", sum(map(len, texts)), "characters")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text_dir", type=Path, help="holds common-voice.txt and ljspeech.txt")
    parser.add_argument("wordnet_dir", type=Path, help="holds data.noun and its siblings")
    parser.add_argument("piper_dir", type=Path, help="holds ljspeech.onnx, its .json and john.onnx")
    parser.add_argument("held_out", type=Path, help="sentences to leave out, one a line")
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
