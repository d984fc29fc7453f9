"""The phases that train the codec."""

import torch
from config import DECODER_WIDTH, LABELS_PER_FRAME, LATENT, MEL_BANDS, PHONEMES
from critics import make_critics, views
from device import DEVICE, mixed_precision, uniform
from fitting import fit
from muon import Muon
from spectra import log_mel, spectral_loss
from torch import nn
from torch.nn import functional as F


def train_decoder(run, seconds):
    """Learns the latent space with its decoder. Side tasks put phonemes into the latents."""
    mel_head = nn.Linear(DECODER_WIDTH, MEL_BANDS).to(DEVICE)
    phoneme_head = nn.Sequential(
        nn.Linear(LATENT, 256), nn.GELU(), nn.Linear(256, LABELS_PER_FRAME * PHONEMES)
    ).to(DEVICE)
    modules = [run.mel_encoder.train(), mel_head, phoneme_head, *run.mimi.decoding_modules()]
    optimiser = Muon(modules, momentum=0.9, decay=0.02)

    def step():
        real, labels = run.tape.crops(32, frames=20)
        mel = log_mel(real)
        with mixed_precision():
            latents = run.mel_encoder(mel)
            # The decoder must put up with the backbone's errors.
            latents = latents + torch.randn_like(latents) * uniform(len(latents), 1, 1) * 0.5
            fake, hidden = run.mimi.decode(latents)
            envelope = F.l1_loss(mel_head(hidden).float() - 5, mel)
            phoneme = F.cross_entropy(phoneme_head(latents).view(-1, PHONEMES), labels.flatten())
        spectral = spectral_loss(fake, real)
        optimiser.minimise(spectral + envelope + 0.1 * phoneme)
        return torch.stack([spectral, envelope, phoneme])

    fit("codec", seconds, 2e-3, [optimiser], [step])
    run.mel_encoder.eval()
    run.save("mimi", "mel_encoder")


def train_encoder(run, seconds):
    """The shipped encoder learns to give the mel encoder's latents, whatever the loudness."""
    optimiser = Muon(run.mimi.encoding_modules(), momentum=0.9, decay=0.01)

    def step():
        real, _ = run.tape.crops(32, frames=16)
        with torch.no_grad():
            target = run.mel_encoder(log_mel(real))
        with mixed_precision():
            gain = (uniform(len(real), 1) * 1.4 - 0.7).exp()
            loss = F.mse_loss(run.mimi.encode(real * gain).float(), target)
        optimiser.minimise(loss)
        return loss[None]

    fit("encoder", seconds, 3e-3, [optimiser], [step])
    run.save("mimi")


def sharpen_decoder(run, seconds):
    """Adversarial training, which leaves the latent space as it is."""
    critics = make_critics().to(DEVICE)
    ours = Muon(run.mimi.decoding_modules(), momentum=0.8, decay=0.01)
    theirs = Muon([critics], momentum=0.8, decay=0.05)

    def step():
        real, _ = run.tape.crops(24, frames=20)
        with torch.no_grad():
            latents = run.mel_encoder(log_mel(real))
            latents += torch.randn_like(latents) * uniform(len(latents), 1, 1).square() * 0.4
        with mixed_precision():
            fake, _ = run.mimi.decode(latents)
        # Both losses' gradients are taken at the waveform, to be mixed at equal strength.
        waveform = fake.detach().requires_grad_()
        spectral = spectral_loss(waveform, real)
        judging, fooling, matching = _adversarial_losses(critics, waveform, real)
        (adversarial,) = torch.autograd.grad(fooling + 2 * matching, waveform, retain_graph=True)
        push = _unit(torch.autograd.grad(spectral, waveform)[0]) + _unit(adversarial)
        theirs.minimise(judging)
        ours.step(torch.autograd.grad(fake, ours.parameters, push))
        return torch.stack([spectral, *(x / len(critics) for x in (judging, fooling, matching))])

    fit("gan", seconds, 5e-4, [ours, theirs], [step], save=lambda: run.save("mimi"))
    run.save("mimi")


def _adversarial_losses(critics, fake, real):
    judging = fooling = matching = 0
    for critic, fake_view, real_view in zip(critics, views(fake), views(real), strict=True):
        with mixed_precision():
            fake_score, fake_features = critic(fake_view)
            real_score, real_features = critic(real_view)
        judging += fake_score.square().mean() + (1 - real_score).square().mean()
        fooling += (1 - fake_score).square().mean()
        matching += sum(map(_relative_error, fake_features, real_features)) / len(real_features)
    return judging, fooling, matching


def _relative_error(made, wanted):
    return (made - wanted.detach()).abs().mean().float() / wanted.detach().abs().mean().float()


def _unit(gradient):
    return gradient / (gradient.norm() + 1e-12)
