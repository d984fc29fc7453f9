"""What the tags that change the speech mean: pauses, and SSML's `say-as`."""

from sonant.text.characters import AS_CARDINAL, AS_ORDINAL
from sonant.text.traced import compiled

MAX_PAUSE_S = 30.0

_DEFAULT_PAUSE_S = 0.7
_STRENGTHS = {"none": 0.0, "x-weak": 0.1, "weak": 0.3, "strong": 1.0, "x-strong": 1.5}
_SPELLED = ("characters", "character", "spell-out", "letters", "verbatim")


def attributes(tag: str) -> dict[str, str]:
    pairs = compiled(r"""\s([\w:-]++)\s*=\s*(?:["“]([^"”]*)|'([^']*)|([^\s/>]+))""").findall(tag)
    return {name.lower(): "".join(value) for name, *value in pairs}


def pause_seconds(setting: str) -> float:
    """For a time such as "2" or "300ms", or one of SSML's strengths."""
    if time := compiled(r"(\d{0,9}[.,]?\d{1,9}) ?(ms|mil|min)?").search(setting.lower()):
        scale = {"ms": 0.001, "mil": 0.001, "min": 60.0}.get(time[2], 1.0)
        return min(float(time[1].replace(",", ".")) * scale, MAX_PAUSE_S)
    return _STRENGTHS.get(setting.lower(), _DEFAULT_PAUSE_S)


def say_as(text: str, kind: str, order: str) -> str:
    """`text` in a written form that every language's rules read as `kind`."""
    if kind in _SPELLED:
        return ", ".join(" ".join(filter(str.isalnum, word.upper())) for word in _groups(text))
    if kind in ("digits", "number_digit", "telephone"):
        spaced = compiled(r"(?<=\d)(?=\w)|(?<=\w)(?=\d)").sub(" ", ", ".join(_groups(text)))
        return "+ " * text.startswith("+") + spaced
    if kind in ("cardinal", "number", "ordinal"):
        whole = compiled(r"(-?)(\d{1,15}|\d{1,3}(?:,\d{3}){2,4})\.?").fullmatch(text)
        marker = AS_ORDINAL if kind == "ordinal" else AS_CARDINAL
        return whole[1] + whole[2].replace(",", "") + marker if whole else text
    if kind == "date":
        parts = compiled(r"[-/.]").split(text)
        if sorted(order) == ["d", "m", "y"] and len(parts) == 3 and len(parts[order.find("y")]) > 3:
            return "-".join(parts[order.find(field)] for field in "ymd")
    return text.replace("+", " ") if kind == "fraction" else text


def _groups(text: str) -> list[str]:
    return compiled(r"[^\W_]+").findall(text)
