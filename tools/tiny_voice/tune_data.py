"""Has one teacher read on one CPU core, to make the data for tune.py."""

import argparse
import random
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from codec import Mimi
from config import FRAME, TAIL
from files import read_corpus, read_tokenizer, restored
from fitting import log
from mel_encoder import MelEncoder
from scipy.signal import resample_poly
from spectra import log_mel
from speech import LEVEL
from teacher import SCALES, spaced
from torch.nn import functional as F


def read_aloud(piper, phonemes):
    """Framed and levelled as in training."""
    ids = spaced(phonemes)
    feed = {"input": ids[None], "input_lengths": np.array([len(ids)]), "scales": np.float32(SCALES)}
    audio = torch.tensor(resample_poly(piper.run(None, feed)[0].ravel(), 160, 147)).float()
    lead = FRAME // 2
    audio = F.pad(audio, (lead, -(lead + len(audio)) % FRAME + TAIL * FRAME))[None]
    power = audio.view(-1, FRAME).square().mean(1)
    return (audio * LEVEL * (power.sum() / power.square().sum()).sqrt()).clamp(-1, 1)


@torch.no_grad()
def main(source, out, voice, seconds):
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    piper = onnxruntime.InferenceSession(voice, options)
    mel_encoder = restored(MelEncoder(), source / "mel_encoder.safetensors").eval()
    mimi = restored(Mimi(), source / "mimi.safetensors").eval()
    tokenizer, corpus = read_tokenizer(source), list(zip(*read_corpus(source), strict=True))
    utterances, prompts, end = [], [], time.time() + seconds
    while time.time() < end:
        text, phonemes = random.choice(corpus)
        audio = read_aloud(piper, phonemes)
        utterances.append(
            (torch.tensor(tokenizer.encode(text).ids), mel_encoder(log_mel(audio))[0])
        )
        if len(utterances) % 4 == 0:
            gain = np.exp(random.uniform(-2, 0.8))
            prompts.append(mimi.encode(audio[:, : (1 - TAIL) * FRAME] * gain)[0])
    out.mkdir(parents=True, exist_ok=True)
    torch.save((utterances, prompts), out / f"{voice.stem}.pt")
    log(len(utterances), "utterances")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="prepare.py's output, and the trained weights")
    parser.add_argument("out", type=Path)
    parser.add_argument("voice", type=Path, help="ljspeech.onnx or john.onnx")
    parser.add_argument("seconds", type=float)
    main(**vars(parser.parse_args()))
