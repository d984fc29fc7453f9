"""English words for numbers."""

from sonant.text.traced import table

# A number with Western or Indian grouping, or none, and any decimals.
NUMBER = (
    r"(?:(?:\d{1,3}(?:,\d{3})+|\d\d?(?:,\d\d)+,\d{3})(?!\d)(?:\.\d++)?"
    r"|\d++(?:\.\d++)?|(?<![\w.])\.\d++)"
)
FRACTION = r"(?:\d{1,3}[ -])?\d\d?/\d{1,3}(?![\d/])"

_SMALL = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen
""".split()  # noqa: SIM905
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WESTERN = (
    (10**15, "quadrillion"),
    (10**12, "trillion"),
    (10**9, "billion"),
    (10**6, "million"),
    (1000, "thousand"),
    (100, "hundred"),
)
_INDIAN = ((10**7, "crore"), (10**5, "lakh"), (1000, "thousand"), (100, "hundred"))
_MOST_DIGITS = 18
_ORDINALS = table("""
    one first; two second; three third; five fifth; eight eighth; nine ninth; twelve twelfth
""")


def cardinal(n: int, indian: bool = False) -> str:
    if n < 20:
        return _SMALL[n]
    if n < 100:
        return _TENS[n // 10 - 2] + (f"-{_SMALL[n % 10]}" if n % 10 else "")
    size, name = next(scale for scale in (_INDIAN if indian else _WESTERN) if n >= scale[0])
    rest = f" {cardinal(n % size, indian)}" if n % size else ""
    return f"{cardinal(n // size, indian)} {name}{rest}"


def ordinal(n: int) -> str:
    words = cardinal(n)
    last = words.replace("-", " ").rpartition(" ")[2]
    regular = last[:-1] + "ieth" if last.endswith("y") else last + "th"
    return words.removesuffix(last) + _ORDINALS.get(last, regular)


def digits(figures: str) -> str:
    return " ".join(_SMALL[int(char)] for char in figures if char.isdecimal())


def in_pairs(n: int) -> str:
    """A number below 10,000 as years and house numbers are said: "nineteen oh six"."""
    high, low = divmod(n, 100)
    if not high or (high % 10 == 0 and low < 10):
        return cardinal(n)
    return f"{cardinal(high)} {two_digits(low) if low else 'hundred'}"


def two_digits(n: int) -> str:
    return cardinal(n) if n >= 10 else f"oh {_SMALL[n]}"


def short_year(n: int) -> str:
    return two_digits(n) if n else "two thousand"


def label(figures: str) -> str:
    """Digits that name something, such as a model or a part of a version."""
    if len(figures) > 4 or (figures[0] == "0" and len(figures) > 1):
        return digits(figures)
    return in_pairs(int(figures))


def plural(words: str) -> str:
    return words[:-1] + "ies" if words[-1] == "y" else words + ("es" if words[-1] == "x" else "s")


def number(written: str, indian: bool = False) -> str:
    """Says what `NUMBER` or `FRACTION` matched."""
    if "/" in written:
        return _fraction(written)
    whole, _, decimals = written.partition(".")
    indian = indian or any(len(group) == 2 for group in whole.split(",")[1:])
    whole = whole.replace(",", "")
    too_long = len(whole) > _MOST_DIGITS
    said = digits(whole) if too_long or not whole else cardinal(int(whole), indian)
    return f"{said} point {digits(decimals)}".lstrip() if decimals else said


def _fraction(written: str) -> str:
    *whole, top, bottom = map(int, written.replace("-", " ").replace("/", " ").split())
    if not 0 < top < bottom:
        return " ".join([*map(cardinal, whole), cardinal(top), "over", cardinal(bottom)])
    part = {2: "half", 4: "quarter", 100: "hundredth"}.get(bottom) or ordinal(bottom)
    if top > 1:
        part = f"{cardinal(top)} {part}s"
    else:
        part = f"{'one' if not whole else 'an' if part[0] == 'e' else 'a'} {part}"
    return f"{cardinal(whole[0])} and {part}" if whole else part
