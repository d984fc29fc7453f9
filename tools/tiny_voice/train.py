"""Distils the teachers on one GPU. Without a GPU, it is a dry run."""

import argparse
from pathlib import Path

import torch
from backbone import FlowLM
from codec import Mimi
from device import DEVICE, GPU, compiled
from files import restored, write_weights
from mel_encoder import MelEncoder
from speech import Readers, Tape
from train_backbone import synthesize, train_backbone
from train_codec import sharpen_decoder, train_decoder, train_encoder

PHASES = {
    "codec": train_decoder,
    "synth": synthesize,
    "encoder": train_encoder,
    "lm": train_backbone,
    "gan": sharpen_decoder,
}


class Run:
    """What the phases share."""

    def __init__(self, source, out):
        self.source, self.out = source, out
        self.mimi = self._resume(Mimi(), "mimi")
        self.flow_lm = self._resume(FlowLM(), "flow_lm")
        self.mel_encoder = self._resume(MelEncoder(), "mel_encoder").eval()
        decoder_layers = self.mimi.decoder_transformer.transformer.layers
        for module in (*self.flow_lm.transformer.layers, *decoder_layers, self.mimi.decoder.model):
            module.forward = compiled(module.forward)
        self.readers = Readers(source)
        self.tape = Tape(self.readers, out)
        self.spoken = None  # `synth` makes it for `lm`.

    def _resume(self, network, name):
        path = self.source / f"{name}.safetensors"
        return (restored(network, path) if path.exists() else network).to(DEVICE)

    def save(self, *names):
        for name in names:
            write_weights(getattr(self, name), self.out / f"{name}.safetensors")


def timed_phase(word):
    name, _, seconds = word.partition("=")
    if name not in PHASES:
        raise argparse.ArgumentTypeError(f"the phases are {', '.join(PHASES)}")
    return PHASES[name], float(seconds)


def main(source, out, phases):
    out.mkdir(parents=True, exist_ok=True)
    run = Run(source, out)
    for phase, seconds in phases:
        phase(run, seconds)
        if GPU:
            torch.cuda.empty_cache()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="prepare.py's output, and any weights to resume")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "phases", type=timed_phase, nargs="+", metavar="PHASE=SECONDS", help=", ".join(PHASES)
    )
    main(**vars(parser.parse_args()))
