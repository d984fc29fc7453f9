"""How a product is cut up for the card."""

from typing import NamedTuple

from sonant.backends.cuda.card import Card
from sonant.backends.cuda.launches import ceil_div, power_of_two

MOST_VECTOR_ROWS = 2
LONGEST_VECTOR = 8192


class VectorTile(NamedTuple):
    outputs: int
    depth: int
    warps: int


class Tile(NamedTuple):
    rows: int
    outputs: int
    depth: int
    parts: int
    warps: int
    stages: int
    prefetch: bool


class Product(NamedTuple):
    rows: int
    outputs: int
    depth: int
    run: int  # inputs that lie side by side, which a tile's depth must divide
    operand_bytes: int
    # Whether a row-wise kernel follows anyway, so that summing parts costs no launch.
    finished_later: bool
    gated: bool


def vector_tile(outputs: int, depth: int) -> VectorTile:
    block = power_of_two(depth)
    return VectorTile(min(max(8192 // block, 2), 16), block, 4 if block <= 4096 else 8)


def choose_tile(card: Card, product: Product) -> Tile:
    """The tile that a rough model of a multiprocessor's memory traffic expects to be fastest."""
    options = []
    for rows, outputs in _SHAPES:
        if rows <= max(power_of_two(product.rows), 16) and rows * 8 >= min(product.rows, 512):
            for parts in (1,) if product.gated else (1, 2, 4, 8):
                if (tile := _fit(card, product, rows, outputs, parts)) is not None:
                    options.append(tile)
    return min(options, key=lambda tile: _microseconds(card, product, tile))


_SHAPES = (
    (16, 16), (16, 32), (16, 64), (32, 16), (32, 32), (32, 64), (64, 16), (64, 32), (64, 64),
    (64, 128), (128, 16), (128, 32), (128, 64), (128, 128),
)  # fmt: skip


def _fit(card: Card, product: Product, rows: int, outputs: int, parts: int) -> Tile | None:
    line = (rows + outputs) * product.operand_bytes
    depth = 256 if line <= 128 else 128 if line <= 256 else 64 if line <= 512 else 32
    while product.run % depth:
        depth //= 2
    if product.depth % (depth * parts):
        return None
    stages = min(4, card.shared_bytes // (line * depth) - (product.operand_bytes == 4))
    warps = 8 if rows * outputs >= 128 * 128 else 4
    return Tile(rows, outputs, depth, parts, warps, stages, card.early_launch)


def _microseconds(card: Card, product: Product, tile: Tile) -> float:
    blocks = ceil_div(product.rows, tile.rows) * ceil_div(product.outputs, tile.outputs)
    waves = ceil_div(blocks * tile.parts, card.multiprocessors)
    loaded = (tile.rows + tile.outputs) * product.depth // tile.parts * product.operand_bytes
    stored = tile.rows * tile.outputs * 4 * (1 if tile.parts == 1 else 2)
    extra_launch = tile.parts > 1 and not product.finished_later
    return waves * (loaded + stored) / 45e3 + 2.0 * extra_launch
