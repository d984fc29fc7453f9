"""Draws docs/performance.svg from the first table in docs/performance.md.

python benchmarks/chart.py
"""

import math
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[1] / "docs"
WIDTH, LEFT, RIGHT, TOP, ROW = 860, 290, 70, 56, 26
FASTEST_MS, SLOWEST_MS, REAL_TIME_MS = 0.1, 1000, 80
OURS, PEER, FLOOR, INK = "#0b7a75", "#c2571a", "#8a8f98", "#24292f"


def first_table(markdown):
    block = next(block for block in markdown.split("\n\n") if block.startswith("|"))
    heading, _, *lines = block.splitlines()
    cells = [
        [cell.strip(" `") for cell in line.strip("|").split("|")] for line in (heading, *lines)
    ]
    return [dict(zip(cells[0], row, strict=True)) for row in cells[1:]]


def x_of(ms):
    share = math.log(ms / FASTEST_MS) / math.log(SLOWEST_MS / FASTEST_MS)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x, y, words, anchor="middle", colour=INK):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def line(x1, y1, x2, y2, colour, style=""):
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}" {style}/>'


def dot(x, y, colour):
    return f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}"/>'


def axes(bottom):
    for ms in (0.1, 1, 10, 100, 1000):
        yield line(x_of(ms), TOP - 12, x_of(ms), bottom, "#e4e7eb")
        yield text(x_of(ms), bottom + 16, f"{ms:g} ms")
    real_time = x_of(REAL_TIME_MS)
    yield line(real_time, TOP - 12, real_time, bottom, INK, 'stroke-dasharray="3 3"')
    yield text(real_time, TOP - 17, "real time")
    yield text(12, 22, "Time for one 80 ms frame of one stream", "start")
    for index, (name, colour) in enumerate({"floor": FLOOR, "sonant": OURS, "peer": PEER}.items()):
        yield text(WIDTH - 180 + 60 * index, 22, name, "start", colour)


def marks(row, y):
    ours = x_of(float(row["ms a frame"]))
    yield text(LEFT - 12, y + 4, f"{row['Model']}, {row['Precision']}, {row['Device']}", "end")
    if row["Peer's ms"]:
        peer = x_of(float(row["Peer's ms"]))
        yield line(ours, y, peer, y, PEER)
        yield dot(peer, y, PEER)
        yield text(peer + 9, y + 4, row["Peer"].replace("`", "").split()[0], "start", PEER)
    yield dot(ours, y, OURS)
    if row["Floor"]:
        floor = x_of(float(row["Floor"]))
        yield line(floor, y - 8, floor, y + 8, FLOOR, 'stroke-width="2"')


def main():
    rows = first_table((DOCS / "performance.md").read_text())
    bottom = TOP + ROW * len(rows) - ROW // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        *axes(bottom),
        *(mark for index, row in enumerate(rows) for mark in marks(row, TOP + ROW * index)),
        "</svg>\n",
    ]
    (DOCS / "performance.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
