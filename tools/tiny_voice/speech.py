"""The training data: the corpus as the teachers read it."""

import random
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from config import FRAME, FRAME_S, MAX_FRAMES, SAMPLE_RATE, TAIL, VOICES
from device import DEVICE, GPU, indices, uniform
from files import read_corpus
from fitting import log
from scipy.io import wavfile
from teacher import Teacher, spaced

LEVEL = 0.125


class Batch(NamedTuple):
    voice: int
    rows: torch.Tensor  # of the corpus
    audio: torch.Tensor
    labels: torch.Tensor
    frames: torch.Tensor


class Readers:
    def __init__(self, folder):
        self.texts, self.phonemes = read_corpus(folder)
        self.teachers = [Teacher(folder / f"{voice}.pkl") for voice in VOICES]

    def batches(self):
        """The whole corpus in random order, with the voices taking turns."""
        for index, (width, rows) in enumerate(self._plan()):
            voice = index % len(VOICES)
            audio, labels, frames = self.teachers[voice].speak(self._ids(rows, width))
            fits = frames + TAIL <= MAX_FRAMES
            columns = torch.tensor(rows, device=DEVICE), _levelled(audio), labels, frames
            yield Batch(voice, *(column[fits] for column in columns))

    def _plan(self):
        by_width, plan = defaultdict(list), []
        for row in random.sample(range(len(self.texts)), len(self.texts)):
            length = 2 * len(self.phonemes[row]) + 3
            by_width[length + -length % 32].append(row)
        for width, rows in by_width.items():
            size = min(1024, 65536 // width) if GPU else 4
            plan += [(width, rows[i : i + size]) for i in range(0, len(rows) - size + 1, size)]
        random.shuffle(plan)
        return plan

    def _ids(self, rows, width):
        lines = [spaced(self.phonemes[row]) for row in rows]
        padded = np.stack([np.pad(line, (0, width - len(line))) for line in lines])
        return torch.tensor(padded, device=DEVICE)


def _levelled(audio):
    """Levels each utterance by its loud frames, or the model tells the voices apart by loudness."""
    power = audio.unflatten(1, (-1, FRAME)).square().mean(2) + 1e-12
    gain = LEVEL * (power.sum(1) / power.square().sum(1)).sqrt()
    return (audio * gain[:, None]).clamp(-1, 1)


class Tape:
    """Some hours of frames, end to end, for the codec and for voice prompts."""

    def __init__(self, readers, samples_dir):
        audio, labels, voices = [], [], []
        for batch in islice(readers.batches(), 32 if GPU else 2):
            used = indices(MAX_FRAMES) < batch.frames[:, None] + 2
            audio.append(batch.audio.unflatten(1, (-1, FRAME))[used].half())
            labels.append(batch.labels[used])
            voices.append(torch.full_like(labels[-1][:, 0], batch.voice))
            if len(voices) <= len(VOICES):
                _write_sample(samples_dir / f"{VOICES[batch.voice]}.wav", batch)
        self.audio, self.labels, self.voices = map(torch.cat, (audio, labels, voices))
        log(f"recorded {len(self.audio) * FRAME_S / 3600:.1f} h")

    def crops(self, count, frames):
        starts = (uniform(count if GPU else 2, 1) * (len(self.audio) - frames - 1)).long()
        chosen = starts + indices(frames)
        return self.audio[chosen].flatten(1).float(), self.labels[chosen]


def _write_sample(path, batch):
    first = zip(batch.audio[:4], batch.frames[:4], strict=True)
    clip = torch.cat([audio[: (frames + 2) * FRAME] for audio, frames in first])
    wavfile.write(path, SAMPLE_RATE, (clip * 32767).short().cpu().numpy())
