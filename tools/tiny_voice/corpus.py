"""The sentences that the teachers read."""

import re

from num2words import num2words

_MONTHS = "January February March April May June July August September October November December"
_OPENINGS = "Hello Hi Yes No Okay Thanks Sure Goodbye Sorry Please Welcome Stop Wait"


def build_corpus(text_dir, wordnet_dir, held_out_file, rng):
    spoken = _read(text_dir / "common-voice.txt") + _read(text_dir / "ljspeech.txt")
    examples, definitions = _wordnet(wordnet_dir)
    held_out = set(_read(held_out_file))
    sentences = [sentence for sentence in spoken + examples if sentence not in held_out]
    invented = _invented(sentences, rng)
    return sentences + rng.sample(definitions, 45000) + _cleaned(invented)


def _read(path):
    return _cleaned(path.read_text(encoding="utf-8").splitlines())


def _cleaned(lines):
    return [sentence for sentence in map(_clean, lines) if sentence]


def _clean(line):
    """None for a line with digits, symbols or abbreviations, which a teacher would expand."""
    line = line.replace("’", "'").replace("‘", "'").replace("—", ", ").replace(" -- ", ", ")
    line = " ".join(re.sub(r'["“”()]', "", line).split()).strip(" ,;:-'")
    if not re.fullmatch(r"[A-Za-z][A-Za-z ,.;:!?'-]*", line) or re.search(r"[A-Z]{2}|\.\S", line):
        return None
    return line[0].upper() + line[1:] + ("" if line[-1] in ".!?" else ".")


def _wordnet(folder):
    glosses = [
        line.split("|", 1)[1]
        for part in ("noun", "verb", "adj", "adv")
        for line in (folder / f"data.{part}").read_text(encoding="utf-8").splitlines()
        if "|" in line
    ]
    examples = [example for gloss in glosses for example in re.findall(r'"([^"]+)"', gloss)]
    return _cleaned(examples), _cleaned(gloss.split(";")[0] for gloss in glosses)


def _invented(sentences, rng):
    """What prose lacks: pairs of sentences, rare words, very short texts, greetings and numbers."""
    short = [sentence for sentence in sentences if len(sentence) < 60]
    distinct = sorted(
        {word for text in sentences for word in re.findall(r"[a-z']{2,}", text.lower())}
    )
    common = [
        word for text in rng.sample(sentences, 5000) for word in re.findall(r"[A-Za-z']+", text)
    ]
    made = [f"{rng.choice(short)} {rng.choice(short)}" for _ in range(20000)]
    made += [" ".join(rng.sample(distinct, rng.randint(1, 9))) for _ in range(30000)]
    made += [
        " ".join(rng.sample(common, rng.randint(1, 2))) + rng.choice(".!?") for _ in range(5000)
    ]
    made += [
        rng.choice(_OPENINGS.split()) + rng.choice([".", "!", "?", f", {text}", f". {text}"])
        for text in rng.sample(short, 2000)
    ]
    made += [f"{text[:-1]} {_number_phrase(rng)}" for text in rng.sample(short, 4000)]
    return made + [_number_phrase(rng) for _ in range(3000)]


def _number_phrase(rng):
    def words(number, kind="cardinal"):
        return num2words(number, to=kind).replace(",", "")

    number = rng.randrange(10 ** rng.randint(1, 6))
    digits = " ".join(words(rng.randrange(10)) for _ in range(rng.randint(2, 6)))
    month, year = rng.choice(_MONTHS.split()), words(rng.randint(1700, 2060), "year")
    phrases = [
        words(number),
        f"{words(number)} dollars and {words(rng.randrange(100))} cents",
        digits,
        f"{month} {words(rng.randint(1, 31), 'ordinal')}, {year}",
        f"{words(number % 100)} point {words(number % 7)} percent",
        f"{words(number % 1000)} euros",
        f"{words(rng.randint(1, 12))} {words(rng.randint(10, 59))}",
    ]
    return rng.choice(phrases)
