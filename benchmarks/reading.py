"""Times the reading of text, with no model: a plain request, one with figures, and hostile ones.

    python benchmarks/reading.py

It uses only what the last release also has, so it can be run there for comparison.
"""

import time

from sonant.text import Reading, read_pieces, speaking_seconds

_READING = Reading("en", len, 300)
_REQUESTS = {
    "plain": "Thanks for calling, I can help with that. Could you tell me which order it is?",
    "figures": "Order 4417 ships on May 3, and costs $12.50. Dr. Wu will call at 9:05 a.m.",
}
_HOSTILE = ("a-\n", "1-", "1:", "- a\n", "[", "<think>", "$1$ ", "I ")
_SERVER_LIMIT = 20_000


def _seconds(text: str, count: int) -> float:
    """The best of five runs, the first of which also compiles the rules."""
    runs = []
    for _ in range(5):
        start = time.process_time()
        for _ in range(count):
            for piece in read_pieces(text, _READING):
                speaking_seconds(piece.text)
        runs.append((time.process_time() - start) / count)
    return min(runs)


if __name__ == "__main__":
    for name, text in _REQUESTS.items():
        print(f"{name}: {_seconds(text, 200) * 1e6:.0f} µs")
    worst, unit = max((_seconds(unit * (_SERVER_LIMIT // len(unit)), 1), unit) for unit in _HOSTILE)
    print(f"slowest {_SERVER_LIMIT:,} characters: {worst:.2f} s, for {unit!r} repeated")
