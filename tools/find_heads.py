"""Finds a checkpoint's alignment heads, for `--set alignment_heads=...`.

    python tools/find_heads.py -m MODEL [-v VOICE] SENTENCES.txt

It speaks each line once, records every head's attention over the text, and ranks the heads by how
well they time the words. The reference is PocketSphinx's forced alignment, so the sentences must be
in English, and `pip install pocketsphinx`. For another language, `--no-reference` ranks the heads
by how steadily they move through the text; such a head may run early or late, so listen to it.
"""

import argparse
import queue
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonant import Request
from sonant.arrays import end_to_end
from sonant.audio.resample import resample
from sonant.audio.samples import to_int16
from sonant.engine.core.guards import SOUND_POWER
from sonant.engine.core.messages import Failed, Submission
from sonant.engine.frontend.mailbox import Chunk
from sonant.engine.introspection import client_of, first_sequence, prepare
from sonant.engine.loading import open_engine
from sonant.models import registry
from sonant.models.alignment import backbone_layers, with_scores
from sonant.text import read_pieces
from sonant.timing.attention import AttentionPath
from sonant.timing.words import USUAL_PACE, WordTimer

CANDIDATES, MOST_HEADS = 10, 5
# What a word with no aligned time, and one more head, count as.
MISSED_S, HEAD_S = 0.5, 0.0005


class Spoken(NamedTuple):
    words: list[str]
    tokens: tuple[int, ...]
    audio: np.ndarray
    power: np.ndarray
    scores: np.ndarray  # [frames, groups of heads, width]


def speak(engine, request):
    """A request's first piece, as the core gives it."""
    client, events, chunks = client_of(engine), queue.SimpleQueue(), []
    piece = next(read_pieces(request.text, prepare(engine, request).reading))
    words = [word.spoken for word in piece.words]
    sequence, stream = first_sequence(engine, request), client.open_stream(events.put)
    client.submit(Submission(stream, sequence))
    while isinstance(event := events.get(), Chunk):
        chunks.append(event)
    client.close_stream(stream)
    if isinstance(event, Failed):
        raise event.error
    audio, power, scores = (
        end_to_end(getattr(chunk, name) for chunk in chunks) for name in ("pcm", "power", "scores")
    )
    scores = scores.reshape(event.frames, -1, client.model.alignment.width)
    return Spoken(words, sequence.text_tokens, audio, power, scores)


class Aligner:
    def __init__(self):
        from pocketsphinx import Decoder

        self._decoder = Decoder(samprate=16000, bestpath=False, loglevel="FATAL")

    def starts(self, words, audio, rate):
        """None if its dictionary lacks a word, or it cannot find them all."""
        decoder, plain = self._decoder, [re.sub(r"[^a-z']", "", word.lower()) for word in words]
        if not all(map(decoder.lookup_word, plain)):
            return None
        decoder.set_align_text(" ".join(plain))
        decoder.start_utt()
        decoder.process_raw(to_int16(resample(audio, rate, 16000)).tobytes(), full_utt=True)
        decoder.end_utt()
        starts = [s.start_frame / 100 for s in decoder.seg() or () if s.word[0] not in "<[("]
        return np.array(starts) if len(starts) == len(words) else None


def errors(model, spoken, reference, heads):
    """Each word's start less the reference's, or NaN where the heads gave none."""
    path = AttentionPath(spoken.tokens, model.alignment.decode)
    timer, frames = WordTimer(spoken.words, model.frame_s, path), len(spoken.scores)
    timer.add(frames, spoken.power, spoken.scores[:, heads].sum(1))
    block_s = frames * model.frame_s / len(spoken.power)
    sound = np.flatnonzero(spoken.power > SOUND_POWER)
    spans, _ = timer.settle(sound[0] * block_s, (sound[-1] + 1) * block_s, USUAL_PACE)
    return np.array([span.start_s if span.aligned else np.nan for span in spans]) - reference


def steadiness(spoken):
    """For each head: how sharp it is, times its share of small steps, times the text it visits."""
    focus = spoken.scores[1:].argmax(2)
    moves = np.diff(focus, axis=0)
    visited = np.array([len(set(column)) for column in focus.T]) / len(spoken.tokens)
    return spoken.scores[1:].max(2).mean(0) * ((moves >= 0) & (moves <= 2)).mean(0) * visited


def search(model, scored, candidates):
    """Adds heads one at a time, for as long as that helps. Gives them and their errors."""

    def all_errors(heads):
        return np.concatenate([errors(model, *pair, heads) for pair in scored])

    def cost(heads):
        return np.nan_to_num(np.abs(all_errors(heads)), nan=MISSED_S).mean() + HEAD_S * len(heads)

    chosen = [min(candidates, key=lambda head: cost([head]))]
    while len(chosen) < MOST_HEADS:
        best = min(([*chosen, head] for head in candidates if head not in chosen), key=cost)
        if cost(best) >= cost(chosen):
            break
        chosen = best
    return chosen, all_errors(chosen)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("-v", "--voice")
    parser.add_argument("--instruction")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-reference", action="store_true")
    given = parser.parse_args(arguments)
    model = registry.load_model(given.model, {})
    if model.alignment is None:
        parser.error(f"{model.name} cannot score its text")
    model = registry.load_model(given.model, {"alignment_heads": None})
    layers = enumerate(backbone_layers(model.programs))
    heads = [(layer, head) for layer, op in layers for head in range(op.attention.heads)]
    model.programs = with_scores(model.programs, [[h] for h in heads], model.alignment.width)
    lines = filter(str.strip, given.sentences.read_text(encoding="utf-8").splitlines())
    manner = {"voice": given.voice, "instruction": given.instruction}
    with open_engine(lambda: model, given.device, max_requests=1) as engine:
        spoken = [speak(engine, Request(line, seed=i, **manner)) for i, line in enumerate(lines)]
    spoken = [each for each in spoken if each.tokens and (each.power > SOUND_POWER).any()]
    names = [f"L{layer}H{head}" for layer, head in heads]
    steady = np.mean([steadiness(each) for each in spoken], 0)
    chosen = candidates = np.argsort(-steady)[:CANDIDATES].tolist()
    print("steadiest:", ", ".join(f"{names[head]} {steady[head]:.2f}" for head in candidates))
    if given.no_reference:
        chosen = candidates[:1]
    else:
        aligner = Aligner()
        pairs = [(s, aligner.starts(s.words, s.audio, model.sample_rate)) for s in spoken]
        chosen, found = search(model, [pair for pair in pairs if pair[1] is not None], candidates)
        median, p90 = 1e3 * np.nanpercentile(np.abs(found), [50, 90])
        print(f"{len(found)} words: starts within {median:.0f} ms, and {p90:.0f} ms at p90")
    print(f"--set alignment_heads={','.join(names[head] for head in chosen)}")


if __name__ == "__main__":
    main()
