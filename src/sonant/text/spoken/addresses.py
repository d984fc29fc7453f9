"""Web and e-mail addresses, in any language that has words for their marks."""

from collections.abc import Callable, Mapping

from sonant.text.spoken.context import saying
from sonant.text.traced import Match, Rule, compiled, word_set

_EMAIL = r"(?<![\w.+-])(?:mailto:)?(?P<address>[\w.+-]++@[A-Za-z][\w-]*+(?:\.[\w-]++)*+)"
_PATH = r"(?:[/?#](?:[!#-'*-;=?-Z_a-z~]*[\w/])?)?"
_URL = (
    r"(?a)(?<![\w.@-])(?P<scheme>[a-z]{2,8}:///?|(?=www\.))?"
    rf"(?P<address>(?P<host>[\w-]++(?:\.[\w-]++)*+)(?::\d{{2,5}})?(?:(?=/|[?#]\w){_PATH})?)"
)
_DOMAINS = word_set("""
    com org net edu gov io ai co dev app info biz me tv uk us ca au in de fr es it nl pt br ru jp
    cn ch eu se dk fi pl gr tr ly gg xyz
""")
_SPELLED = word_set("""
    io ai uk us ca au eu de fr es nl br ru jp cn ch se dk pl tv edu faq api url id ui usa ibm
    cli sql xml csv uri os usr etc ini exe
""")


def spell_address(address: str, marks: Mapping[str, str], digit: Callable[[str], str]) -> str:
    """Says the words of an address or path, and names the marks between them."""
    parts = compiled(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|\d+|\S").findall(address)
    said = [digit(part) if part.isdecimal() else _part(part, marks) for part in parts]
    return " ".join(filter(None, said))


def _part(part: str, marks: Mapping[str, str]) -> str:
    if not part.isalpha():
        return marks.get(part, "")
    word = part.lower()
    unsayable = word.isascii() and not any(vowel in word for vowel in "aeiouy")
    return " ".join(word.upper()) if word in _SPELLED or unsayable or len(word) == 1 else word


def address_rules(marks: Mapping[str, str], digit: Callable[[str], str]) -> tuple[Rule, ...]:
    def email(match: Match) -> str:
        return spell_address(match["address"], marks, digit)

    def url(match: Match) -> str | None:
        name, _, domain = match["host"].rpartition(".")
        known = domain in _DOMAINS and any(map(str.isalpha, name))
        if match["scheme"] is None and not known:
            return None
        # A query is for machines.
        address = compiled(r"[?#]").split(match["address"])[0].rstrip("/").replace("%20", " ")
        return spell_address(address, marks, digit)

    return saying("@", _EMAIL, email), saying("./", _URL, url)
