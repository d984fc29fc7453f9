"""The phases that make the backbone's data and train it."""

import time
from typing import NamedTuple

import numpy as np
import torch
from config import (
    BACKBONE_WIDTH,
    FRAME_S,
    LABELS_PER_FRAME,
    LATENT,
    MAX_FRAMES,
    MAX_TOKENS,
    PHONEMES,
    TAIL,
    VOCABULARY,
    VOICES,
)
from device import DEVICE, GPU, compiled, indices, mixed_precision, uniform
from files import read_tokenizer
from fitting import fit, log
from muon import Muon
from spectra import log_mel
from torch import nn
from torch.nn import functional as F

# Sequence lengths, each with its share of the steps. The long ones teach long voice prompts.
_ODDS = {96: 50, 192: 43, 448: 7}
_SHORTEST_PROMPT = 6
_DRAWS = 6  # from the head, for each scored frame


class Utterances(NamedTuple):
    voices: torch.Tensor
    rows: torch.Tensor  # of the corpus
    latents: torch.Tensor
    labels: torch.Tensor
    frames: torch.Tensor


@torch.no_grad()
def synthesize(run, seconds):
    end, parts = time.time() + seconds, []
    for voice, rows, audio, labels, frames in run.readers.batches():
        if len(rows):
            latents = run.mel_encoder(log_mel(audio)).half()
            parts.append((torch.full_like(rows, voice), rows, latents, labels.byte(), frames))
        if time.time() > end:
            break
    run.spoken = spoken = Utterances(*map(torch.cat, zip(*parts, strict=True)))
    log(f"spoke {len(spoken.rows)} utterances, {spoken.frames.sum() * FRAME_S / 3600:.1f} h")


def train_backbone(run, seconds):
    trainer = _Trainer(run)
    rate = 1e-3 if (run.source / "flow_lm.safetensors").exists() else 2e-3
    steps, odds = [trainer.step_for(length) for length in _ODDS], list(_ODDS.values())
    fit("lm", seconds, rate, [trainer.optimiser], steps, odds, lambda: run.save("flow_lm"))
    run.save("flow_lm")


def _padded_tokens(run):
    tokenizer = read_tokenizer(run.source)
    tokenizer.enable_padding(pad_id=VOCABULARY, length=MAX_TOKENS)
    texts = [run.readers.texts[row] for row in run.spoken.rows.tolist()]
    ids = np.array([encoded.ids for encoded in tokenizer.encode_batch(texts)])
    return torch.tensor(ids, device=DEVICE)


@torch.no_grad()
def _voice_prompts(run):
    """For each voice, the shipped encoder's latents of clips at many levels, end to end."""
    tapes = [run.tape.audio[run.tape.voices == voice] for voice in range(len(VOICES))]
    frames = min(100, *map(len, tapes))
    count = min(400, *(len(tape) // frames for tape in tapes))

    def encode(clips):
        return run.mimi.encode(clips * (uniform(len(clips), 1) * 2.6 - 1.8).exp())

    prompts = []
    for tape in tapes:
        clips = tape[: count * frames].view(count, -1).float()
        prompts.append(torch.cat([encode(some) for some in clips.split(20)]).flatten(0, 1))
    return torch.stack(prompts)


def _mean_distance(a, b):
    return ((a - b).square().sum(-1) + 1e-6).sqrt().mean()


class _Trainer:
    """Draws its batches on the device, in fixed shapes, so that a CUDA graph can hold a step."""

    def __init__(self, run):
        self.net, self.spoken = run.flow_lm, run.spoken
        self.tokens, self.prompts = _padded_tokens(run), _voice_prompts(run)
        self.text_lengths = (self.tokens < VOCABULARY).sum(1)
        self.shortest = 1 + _SHORTEST_PROMPT + self.text_lengths + self.spoken.frames + TAIL
        self.phoneme_head = nn.Linear(BACKBONE_WIDTH, LABELS_PER_FRAME * PHONEMES).to(DEVICE)
        self.optimiser = Muon([self.net, self.phoneme_head], momentum=0.95, decay=0.05)
        self.losses = compiled(self._losses)

    def step_for(self, length):
        batch, scored = (32768 // length, 12288) if GPU else (2, 16)
        # Utterances that miss the shortest sequences get more of the others.
        odds = (self.shortest <= length) * torch.where(self.shortest <= min(_ODDS), 1.0, 4.0)
        cumulative = (odds.double().cumsum(0) / odds.sum()).float()

        def step():
            chosen = torch.searchsorted(cumulative, uniform(batch)).clamp(max=len(odds) - 1)
            x, frame = self._sequences(chosen[:, None], length)
            return self._learn(x, chosen, frame, scored)

        return step

    def _sequences(self, chosen, length):
        """The inputs, and the frame that each position predicts (negative before the first)."""
        net, positions = self.net, indices(length)
        spare = (length - self.shortest[chosen]).clamp(min=0)
        text_start = 1 + _SHORTEST_PROMPT + (uniform(len(chosen), 1) * spare).long()
        frame = positions - text_start - self.text_lengths[chosen]
        previous, prompt = self._previous(chosen, frame), self._prompt(chosen, positions)
        tokens = self.tokens[chosen, (positions - text_start).clamp(0, MAX_TOKENS - 1)]
        text, voice = net.conditioner.embed(tokens), F.linear(prompt, net.speaker_proj_weight)
        x = torch.where((positions < text_start)[..., None], voice, text)
        x = torch.where(frame[..., None] >= 0, net.input_linear(previous), x)
        return torch.where(positions[:, None] == 0, net.bos_before_voice, x), frame

    def _previous(self, chosen, frame):
        """Noisy, since the model will be fed its own imperfect frames."""
        latents = self.spoken.latents[chosen, (frame - 1).clamp(0, MAX_FRAMES - 1)].float()
        latents = latents + torch.randn_like(latents) * uniform(len(chosen), 1, 1) * 0.6
        return torch.where(frame[..., None] == 0, self.net.bos_emb, latents)

    def _prompt(self, chosen, positions):
        available = self.prompts.shape[1]
        start = (uniform(len(chosen), 1) * available).long()
        prompt = self.prompts[self.spoken.voices[chosen], (start + positions) % available]
        return prompt + torch.randn_like(prompt) * uniform(len(chosen), 1, 1) ** 3 * 1.5

    def _learn(self, x, chosen, frame, scored):
        net, spoken = self.net, self.spoken
        audible = (frame >= 0) & (frame < spoken.frames[chosen, None] + TAIL)
        picked = _pick(audible.flatten(), scored)
        utterance, frame = chosen[picked // x.shape[1]], frame.flatten()[picked]
        with mixed_precision():
            hidden = net.out_norm(net.transformer(x).flatten(0, 1).index_select(0, picked))
            losses = self.losses(
                hidden,
                torch.randn(scored, _DRAWS, LATENT, device=DEVICE),
                spoken.latents[utterance, frame].float(),
                spoken.labels[utterance, frame].long(),
                (frame >= spoken.frames[utterance] - 1).float(),
            )
        energy, phoneme, ending, _ = losses
        self.optimiser.minimise(energy + phoneme + 2 * ending)
        return losses

    def _losses(self, hidden, noise, target, labels, ended):
        """The energy score pulls draws towards the target and pushes them apart."""
        draws = self.net.flow_net(hidden[:, None], noise)
        attract = _mean_distance(draws, target[:, None])
        repel = sum(_mean_distance(draws, draws.roll(shift, 1)) for shift in (1, 2)) / 2
        logits = self.phoneme_head(hidden).float().view(-1, PHONEMES)
        phoneme = F.cross_entropy(logits, labels.flatten())
        ending = F.binary_cross_entropy_with_logits(self.net.out_eos(hidden)[:, 0].float(), ended)
        return torch.stack([2 * attract - repel, phoneme, ending, attract])


def _pick(allowed, count):
    """The places of `count` true values in a row, from a random start and wrapping round."""
    ranks = allowed.cumsum(0)
    start = (uniform(1) * ranks[-1]).long()
    return torch.searchsorted(ranks, (start + indices(count)) % ranks[-1] + 1)
