"""How a product is cut up for the card. The constants were fitted to timings on an H200."""

import math
from typing import Literal, NamedTuple

from sonant.backends.cuda.card import Card
from sonant.backends.cuda.launches import ceil_div, power_of_two

MOST_VECTOR_ROWS = 2
LONGEST_VECTOR = 8192
_VECTOR_TILE = 8192  # weights
# Formats that take four bytes, as fp32 does, and that their writer must round.
ROUNDED_WORDS = ("tf32", "bf16x3")
# Rows, outputs and depth.
_SHAPES = {
    "bf16": (
        (16, 32, 256),
        (16, 64, 128),
        (64, 32, 128),
        (64, 64, 128),
        (128, 64, 64),
        (128, 128, 64),
    ),
    **dict.fromkeys(
        ROUNDED_WORDS, ((16, 32, 128), (64, 32, 64), (64, 64, 64), (128, 64, 32), (128, 128, 32))
    ),
    "tf32x3": ((16, 32, 64), (64, 32, 32), (64, 64, 32)),
}

Format = Literal["bf16", "tf32", "bf16x3", "tf32x3"]


class VectorTile(NamedTuple):
    outputs: int
    depth: int
    warps: int


class Tile(NamedTuple):
    rows: int
    outputs: int
    depth: int
    parts: int = 1
    warps: int = 4
    stages: int = 1


# By preference, for products that are deeper than they are wide, and for the rest.
_DEEP_TILES = (Tile(128, 128, 32), Tile(64, 192, 32), Tile(128, 96, 32, warps=8))
_SHALLOW_TILES = (Tile(64, 192, 32), Tile(128, 96, 32))


class Product(NamedTuple):
    rows: int
    outputs: int
    depth: int
    run: int  # inputs that lie side by side, which a tile's depth must divide
    format: Format
    # Whether a row-wise kernel follows anyway, so that summing parts costs no launch.
    finished_later: bool
    gated: bool

    @property
    def operand_bytes(self) -> int:
        return 2 if self.format == "bf16" else 4


def vector_tile(depth: int) -> VectorTile:
    block = power_of_two(depth)
    return VectorTile(min(max(_VECTOR_TILE // block, 2), 16), block, 4 if block <= 4096 else 8)


def choose_tile(card: Card, product: Product) -> Tile:
    if product.outputs == 1:
        return Tile(64, 1, 32)
    if tall := _tall_tile(card, product):
        return tall
    options = [
        tile
        for shape in _SHAPES[product.format]
        for parts in ((1,) if product.gated else (1, 2, 4, 8))
        if _suits(card, product, tile := _fit(card, product, Tile(*shape, parts)))
    ]
    return min(options, key=lambda tile: _microseconds(card, product, tile))


def _tall_tile(card: Card, product: Product) -> Tile | None:
    """A codec's convolutions fill the card many times over, and wait on the second-level cache.
    So their tiles cover the outputs with none to spare."""
    if product.format not in ROUNDED_WORDS or product.gated:
        return None
    for tile in _DEEP_TILES if product.depth > product.outputs else _SHALLOW_TILES:
        if product.outputs % tile.outputs == 0 and _waves(card, product, tile) >= 1.5:
            return tile._replace(stages=3)
    return None


def _waves(card: Card, product: Product, tile: Tile) -> float:
    blocks = ceil_div(product.rows, tile.rows) * ceil_div(product.outputs, tile.outputs)
    return blocks * tile.parts / card.multiprocessors


def _fit(card: Card, product: Product, tile: Tile) -> Tile:
    """A block that has a multiprocessor to itself buffers deeply. Others leave room for two."""
    alone = _waves(card, product, tile) <= 1
    room = min(card.shared_bytes, (160 if alone else 100) << 10)
    line, depth = (tile.rows + tile.outputs) * product.operand_bytes, tile.depth
    while (
        product.run % depth
        or (4 if depth * product.operand_bytes > 128 else 3) * line * depth > room
    ):
        depth //= 2
    stages = 3 if product.format == "tf32x3" else min(room // (line * depth), 5 if alone else 4)
    warps = 8 if tile.rows == 128 else 4
    return tile._replace(depth=depth, warps=warps, stages=stages)


def _suits(card: Card, product: Product, tile: Tile) -> bool:
    # Shallow products are mostly epilogue, which small blocks overlap better.
    shallow = (
        product.depth * product.operand_bytes < 2048 and tile.rows > 64 and product.outputs <= 768
    )
    wrong_height = (tile.rows == 16) != (product.rows <= 16)
    return not (shallow or wrong_height or product.depth % (tile.depth * tile.parts))


def _microseconds(card: Card, product: Product, tile: Tile) -> float:
    waves, depth = _waves(card, product, tile), product.depth // tile.parts
    busiest = (max(waves, 1) + math.ceil(waves)) / 2
    loading = busiest * (tile.rows + tile.outputs) * depth * product.operand_bytes / 70e3
    waiting = 0.2 * depth / tile.depth
    storing = busiest * tile.rows * tile.outputs / 4e3
    summing = tile.parts * product.rows * product.outputs / 1e6 + 1.2 * (not product.finished_later)
    return max(loading, waiting) + storing + summing * (tile.parts > 1)
