"""Fine-tunes a trained backbone on a CPU, stressing the choice of voice."""

import argparse
import random
import time
from pathlib import Path
from typing import NamedTuple

import torch
from backbone import FlowLM
from config import BACKBONE_WIDTH, LATENT, TAIL, VOICES
from files import restored, write_weights
from fitting import log
from muon import Muon
from torch import nn
from torch.nn import functional as F


class Utterance(NamedTuple):
    voice: int
    tokens: torch.Tensor
    latents: torch.Tensor


def read_data(folder):
    """The utterances from shortest to longest, and each voice's prompts."""
    utterances, prompts = [], []
    for voice, name in enumerate(VOICES):
        spoken, clips = torch.load(folder / f"{name}.pt")
        utterances += [Utterance(voice, *pair) for pair in spoken]
        prompts.append(clips)
    return sorted(utterances, key=lambda one: len(one.tokens) + len(one.latents)), prompts


def draw_batch(utterances):
    """Utterances of like length, and how many clips their voice prompts have."""
    centre, clips = random.randrange(len(utterances)), random.choices((1, 3, 8), (88, 9, 3))[0]
    nearby = utterances[max(0, centre - 200) : centre + 200]
    return random.sample(nearby, 24 if clips == 1 else 10), clips


def sequence(net, utterance, prompts, clips):
    prompt = torch.cat(random.sample(prompts, clips))[: random.randint(12, 36) * clips]
    prompt = prompt + torch.randn_like(prompt) * random.random() ** 3
    previous = utterance.latents[:-1]
    previous = previous + torch.randn_like(previous) * random.random() * 0.6
    parts = [
        net.bos_before_voice[0],
        F.linear(prompt, net.speaker_proj_weight),
        net.conditioner.embed(utterance.tokens),
        net.input_linear(torch.cat([net.bos_emb[None], previous])),
    ]
    return torch.cat(parts)


def frame_states(net, batch, prompts, clips):
    """For each utterance, the hidden states that predict its frames."""
    inputs = [sequence(net, one, prompts[one.voice], clips) for one in batch]
    states = net.out_norm(net.transformer(nn.utils.rnn.pad_sequence(inputs, batch_first=True)))
    return [
        row[len(x) - len(one.latents) : len(x)]
        for row, x, one in zip(states, inputs, batch, strict=True)
    ]


def weighted_losses(net, voice_head, batch, states):
    hidden, target = torch.cat(states), torch.cat([one.latents for one in batch])
    # The first frames settle the voice, so they count three times.
    weights = torch.cat([1.0 + 2 * (torch.arange(len(row)) < 3) for row in states])
    ended = torch.cat([torch.arange(len(row)) >= len(row) - TAIL - 1 for row in states]).float()
    draws = net.flow_net(hidden[:, None], torch.randn(len(hidden), 3, LATENT))
    attract, repel = (draws - target[:, None]).norm(dim=-1), (draws - draws.roll(1, 1)).norm(dim=-1)
    energy = ((2 * attract - repel).mean(1) * weights).sum() / weights.sum()
    ending = F.binary_cross_entropy_with_logits(net.out_eos(hidden)[:, 0], ended)
    guesses = voice_head(torch.stack([row[0] for row in states]))[:, 0]
    voices = torch.tensor([float(one.voice) for one in batch])
    voice = F.binary_cross_entropy_with_logits(guesses, voices)
    return torch.stack([energy, 2 * ending, 0.3 * voice])


def main(source, out, seconds):
    utterances, prompts = read_data(out)
    net = restored(FlowLM(), source / "flow_lm.safetensors").eval()
    voice_head = nn.Linear(BACKBONE_WIDTH, 1)
    optimiser, start, history = Muon([net, voice_head], momentum=0.9, decay=0.0), time.time(), []
    while (done := (time.time() - start) / seconds) < 1:
        batch, clips = draw_batch(utterances)
        losses = weighted_losses(net, voice_head, batch, frame_states(net, batch, prompts, clips))
        optimiser.rate.fill_(5e-4 * min((len(history) + 1) / 15, 1.01 - done))
        optimiser.minimise(losses.sum())
        history.append(losses.detach())
        if len(history) % 50 == 0:
            log(len(history), torch.stack(history[-50:]).mean(0))
    write_weights(net, out / "flow_lm.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="holds the trained weights")
    parser.add_argument("out", type=Path, help="holds tune_data.py's output for both voices")
    parser.add_argument("seconds", type=float)
    main(**vars(parser.parse_args()))
