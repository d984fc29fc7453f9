"""Leaves only the punctuation that a voice can use."""

from sonant.text.characters import CLAUSE_MARKS, CLOSERS, STOPS, has_speech, is_unspaced
from sonant.text.records import Ending
from sonant.text.traced import Match, Rule, Traced, apply

_NOT_FIRST = " ,;:.!?)]»”-–—、，。"


def _pause(match: Match) -> str:
    """A comma, in the place of a dash or a bracket, unless there is a pause already."""
    before = match.string[: match.start()].rstrip("\"'")[-1:]
    after = match.string[match.end() : match.end() + 1]
    if is_unspaced(before) or is_unspaced(after):
        return "" if before in STOPS + CLAUSE_MARKS or after in STOPS + CLAUSE_MARKS else "，"
    if after and after in STOPS + CLAUSE_MARKS:
        return ""
    closes_quote = after in ("'", '"') and not match.string[match.end() + 1 :][:1].isalnum()
    return ("" if before in STOPS + CLAUSE_MARKS else ",") + ("" if closes_quote else " ")


_ASIDES = (
    Rule("(", r"(?<=\w)\((?:e?s|e|n)?\)", lambda match: match[0][1:-1]),
    Rule("-", r"(?<!-)--++| -(?= |$)", "—"),
    Rule("()—–", r"(?<! ) *+(?:[()—]|(?<= )–|–(?!\w))[ ()—–]*+", _pause),
    Rule("–", r"–", "-"),
)
_RUNS = (
    Rule("!?", r"[!?]{2,}", lambda match: "?" if "?" in match[0] else "!"),
    Rule(",", r",(?: ?,)+", ","),
)


def tidy(text: Traced, ending: Ending, has_rules: bool) -> Traced:
    if not has_speech(text.text):
        return text
    text = apply(_RUNS, apply(_ASIDES, text) if has_rules else text)
    # One scan finds the rare faults: a drawn-out word, long dots, a space too many.
    text = text.sub(r"([a-z])\1{3,}|\.(?: ?\.){2,}| +(?=[ ,]|[.;:!?](?!\w))|,(?= ?[.!?;:])", _short)
    text = text[len(text) - len(text.text.lstrip(_NOT_FIRST)) :].strip()
    return _with_stop(text) if ending in ("sentence", "paragraph") else text


def _short(match: Match) -> str:
    return match[0][0] * 3 if match[0][0] not in " ," else ""


def _with_stop(text: Traced) -> Traced:
    """Models trail off or run on when a text has no final stop."""
    body = text.text.rstrip(CLOSERS)
    if not body or body[-1] in STOPS + ":：;" or text.text[-1] == "]":
        return text
    last = next((char for char in reversed(body) if char.isalpha()), "")
    stop = "。" if is_unspaced(last) else "।" if "\u0900" <= last < "\u0a80" else "."
    if "\u0e00" <= last < "\u1100":  # Thai and its neighbours have no full stop.
        return text
    if body[-1] in ",，、":
        comma = len(body) - 1
        return Traced.join(
            [text[:comma], text.rewritten(comma, len(body), stop), text[len(body) :]]
        )
    return text.followed_by(stop)
