"""Turns simple LaTeX into the plain signs that each language's rules read."""

from sonant.text.traced import Match, compiled, table, word_set

_SIGNS = table("""
    times|cdot|ast ×; div ÷; pm ±; le|leq ≤; ge|geq ≥; ne|neq ≠; lt <; gt >; approx|sim ≈; equiv =;
    infty ∞; to|rightarrow|Rightarrow|implies →; circ|degree °; sqrt √; dots|ldots|cdots ...;
    int integral; prod product; sin sine; cos cosine; tan tangent; varepsilon epsilon; varphi phi
""")
_LAYOUT = word_set("""
    left right big Big bigg text textbf textit mathrm mathbf mathit mathbb mathcal operatorname
    displaystyle boxed quad qquad limits
""")
_GROUP = r"\s*(?:\{([^{}]*)\}|(\d))"
_DEEPEST = 6


def plain_maths(formula: str) -> str:
    """A command with no sign, such as `\\alpha`, is read by its name."""
    text = compiled(r"\\(?:begin|end)\{\w+\*?\}|\\[,;:! ]|&").sub(" ", formula)
    text = text.replace("{,}", ",").replace("\\\\", ", ").replace("-", " − ")
    text = compiled(r"\^\{?\\circ\}?").sub("°", text)
    for _ in range(_DEEPEST):  # From the innermost braces outwards.
        text = compiled(rf"\\[dt]?frac{_GROUP}{_GROUP}").sub(_fraction, text)
        text = compiled(r"(\^|_|\\(?![dt]?frac)[A-Za-z]++)\{([^{}]*)\}").sub(_ungrouped, text)
    text = compiled(r"\\([A-Za-z]+)").sub(_command, text)
    text = compiled(r"[{}_\\]|(?<=\d)(?=[A-Za-z])").sub(" ", text)
    text = compiled(r"(?<!\^)[=<>+*]").sub(r" \g<0> ", text)
    return compiled(r"\s*\^\s*(−?)\s*").sub(r"^\1", " ".join(text.split()))


def _fraction(match: Match) -> str:
    top, bottom = (match[1] or match[2] or "").strip(), (match[3] or match[4] or "").strip()
    return f" {top}/{bottom} " if (top + bottom).isdecimal() else f" {top} ÷ {bottom} "


def _ungrouped(match: Match) -> str:
    return f"{match[1]} {match[2]} "


def _command(match: Match) -> str:
    return " " if match[1] in _LAYOUT else f" {_SIGNS.get(match[1], match[1])} "
