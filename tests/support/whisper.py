"""Hears speech with whisper-base, to judge it by its word error rate."""

import re
from functools import cache

import numpy as np

from sonant.audio.resample import resample

_RATE = 16000
_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen".split()  # noqa: SIM905
_ONES += ["fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
_TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


@cache
def _whisper():
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration
    from transformers import WhisperTokenizer as Tokenizer

    name = "openai/whisper-base"
    model = WhisperForConditionalGeneration.from_pretrained(name).eval()
    return WhisperFeatureExtractor.from_pretrained(name), model, Tokenizer.from_pretrained(name)


def transcribe(clips, rate=24000):
    """One text for each clip of at most 30 s. Every clip costs as much as one of 30 s."""
    import torch

    extractor, model, tokenizer = _whisper()
    texts = []
    for first in range(0, len(clips), 8):
        batch = [resample(np.asarray(c, np.float32), rate, _RATE) for c in clips[first : first + 8]]
        assert max(map(len, batch)) <= 30 * _RATE
        features = extractor(batch, sampling_rate=_RATE, return_tensors="pt").input_features
        with torch.inference_mode():
            ids = model.generate(features, language="en", task="transcribe", max_new_tokens=160)
        texts += [text.strip() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]
    return texts


def transcribe_together(clips, rate=24000):
    """One text for all the clips, packed into as few windows as will hold them."""
    windows, gap = [], np.zeros(rate // 2, np.float32)
    for clip in clips:
        if windows and len(windows[-1]) + len(clip) < 24 * rate:
            windows[-1] = np.concatenate([windows[-1], gap, clip])
        else:
            windows.append(clip)
    return " ".join(transcribe(windows, rate))


def words(text):
    """Without case or punctuation, and with small numbers spelled out."""
    text = re.sub(r"\b\d{1,2}\b", lambda match: _spell(int(match[0])), text.lower())
    return re.findall(r"[^\W_]+", re.sub("['’]", "", text))


def word_error_rate(heard, expected):
    """In percent, for two texts or two lists of texts."""
    pairs = [(heard, expected)] if isinstance(heard, str) else zip(heard, expected, strict=True)
    pairs = [(words(one), words(other)) for one, other in pairs]
    return 100 * sum(_edits(*pair) for pair in pairs) / sum(len(pair[1]) for pair in pairs)


def _spell(number):
    if number < 20:
        return _ONES[number]
    return f"{_TENS[number // 10]} {_ONES[number % 10] if number % 10 else ''}"


def _edits(heard, expected):
    row = list(range(len(expected) + 1))
    for count, word in enumerate(heard, 1):
        above, row = row, [count]
        for index, wanted in enumerate(expected):
            row.append(min(above[index] + (word != wanted), above[index + 1] + 1, row[-1] + 1))
    return row[-1]
