"""Language names and codes, and what a text's script says about its language."""

import unicodedata
from bisect import bisect_right
from collections import Counter
from functools import cache

from sonant.errors import InputError
from sonant.text.traced import compiled, word_set

# Each row: the ISO 639-1 code, the English name, then three-letter codes and other names.
_LANGUAGES = """
    af Afrikaans afr; ar Arabic ara العربية; as Assamese asm অসমীয়া; bg Bulgarian bul български;
    bn Bengali ben bangla বাংলা; ca Catalan cat català; cs Czech ces cze čeština; cy Welsh cym;
    da Danish dan dansk; de German deu ger deutsch; el Greek ell gre ελληνικά; en English eng;
    es Spanish spa español castellano; et Estonian est eesti; fa Persian fas per farsi فارسی;
    fi Finnish fin suomi; fr French fra fre français; gu Gujarati guj ગુજરાતી;
    he Hebrew heb iw עברית; hi Hindi hin हिन्दी हिंदी; hr Croatian hrv hrvatski;
    hu Hungarian hun magyar; hy Armenian hye; id Indonesian ind; it Italian ita italiano;
    ja Japanese jpn jp 日本語; ka Georgian kat; km Khmer khm; kn Kannada kan ಕನ್ನಡ;
    ko Korean kor 한국어; lo Lao lao; lt Lithuanian lit; lv Latvian lav; ml Malayalam mal മലയാളം;
    mr Marathi mar मराठी; ms Malay msa; my Burmese mya; ne Nepali nep नेपाली;
    nl Dutch nld dut nederlands flemish; no Norwegian nor nb nob norsk;
    or Odia ori ory od oriya ଓଡ଼ିଆ; pa Punjabi pan panjabi ਪੰਜਾਬੀ; pl Polish pol polski;
    pt Portuguese por português; ro Romanian ron română; ru Russian rus русский;
    si Sinhala sin; sk Slovak slk; sl Slovenian slv; sr Serbian srp; sv Swedish swe svenska;
    sw Swahili swa; ta Tamil tam தமிழ்; te Telugu tel తెలుగు; th Thai tha ไทย; tl Tagalog tgl;
    tr Turkish tur türkçe; uk Ukrainian ukr українська; ur Urdu urd اردو; vi Vietnamese vie;
    zh Chinese zho chi cmn mandarin 中文 汉语 普通话
"""
_REGIONS = word_set("""
    american british australian indian canadian us uk brazilian european mexican swiss simplified
    traditional
""")
# Where each block of Unicode starts, and the language that most often uses it.
_BLOCKS = {
    0x0000: None, 0x0370: "el", 0x0400: "ru", 0x0530: "hy", 0x0590: "he", 0x0600: "ar",
    0x0700: None, 0x0900: "hi", 0x0980: "bn", 0x0A00: "pa", 0x0A80: "gu", 0x0B00: "or",
    0x0B80: "ta", 0x0C00: "te", 0x0C80: "kn", 0x0D00: "ml", 0x0D80: "si", 0x0E00: "th",
    0x0E80: "lo", 0x0F00: None, 0x1000: "my", 0x10A0: "ka", 0x1100: "ko", 0x1200: None,
    0x1780: "km", 0x1800: None, 0x3040: "ja", 0x3100: None, 0x3400: "zh", 0xA000: None,
    0xAC00: "ko", 0xD800: None,
}  # fmt: skip
_STARTS = tuple(_BLOCKS)
# Letters that the usual language of a script does not have.
_TELLING_LETTERS = {
    "ru": (("uk", "їєґі"), ("sr", "ђћџљњј")),
    "ar": (("ur", "ٹڈڑںے"), ("fa", "پچژگی")),
    "bn": (("as", "ৰৱ"),),
}
_SAMPLE = 4000


def language_code(name: str) -> str:
    """The ISO 639-1 code for a name, code or locale, such as "German", "deu" or "de-AT"."""
    words = [word for word in compiled(r"[\s_.,()-]+").split(_folded(name[:80])) if word]
    if len(words) > 1 and words[0] in _REGIONS and words[1] in _codes() and len(words[1]) > 3:
        del words[0]
    if not words or words[0] not in _codes():
        raise InputError(
            f"unknown language {name[:80]!r}; use a name or an ISO code, such as English or en"
        )
    return _codes()[words[0]]


def language_name(code: str) -> str:
    """The English name of a language."""
    return _rows()[language_code(code)][0]


def guess_language(text: str) -> str | None:
    """The usual language of the text's main script. None for Latin, which many languages share."""
    sample = text[:_SAMPLE]
    if sample.isascii():
        return None
    counts: Counter[str | None] = Counter()
    for char, count in Counter(sample).items():
        language = _BLOCKS[_STARTS[bisect_right(_STARTS, ord(char)) - 1]]
        if language or char.isalpha():
            # Latin words are common inside other scripts, and take more letters.
            counts[language] += count * (
                4 if language in ("zh", "ja", "ko") else 2 if language else 1
            )
    if counts["ja"]:
        counts["ja"] += counts.pop("zh", 0)
    main = max(counts, key=counts.__getitem__, default=None)
    for language, letters in _TELLING_LETTERS.get(main or "", ()):
        if any(letter in sample for letter in letters):
            return language
    return main


@cache
def _rows() -> dict[str, list[str]]:
    return {code: names for code, *names in map(str.split, _LANGUAGES.split(";"))}


@cache
def _codes() -> dict[str, str]:
    return {_folded(name): code for code, names in _rows().items() for name in (code, *names)}


def _folded(name: str) -> str:
    letters = unicodedata.normalize("NFD", name.casefold())
    return "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
