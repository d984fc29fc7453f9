"""How each kernel's work is cut into blocks. The constants were fitted to timings on an H200.

The choices for fp32 fix its order of summation, and so the bits that stored takes are keyed by.
"""

import math
from typing import Literal, NamedTuple

from sonant.backends import ops
from sonant.backends.cuda.device import Gpu
from sonant.backends.cuda.launches import ceil_div, power_of_two

MOST_MATVEC_ROWS = 2
LONGEST_MATVEC = 8192
Format = Literal["bf16", "fp16", "tf32", "tf32x3"]


class Matmul(NamedTuple):
    rows: int
    outputs: int
    depth: int
    run: int  # inputs that lie side by side, which a tile's depth must divide
    bits: int  # of a weight
    format: Format  # of the operands
    # Whether a row-wise kernel follows anyway, so that summing parts costs no launch.
    finished_later: bool
    gated: bool

    @property
    def operand_bytes(self) -> int:
        return 2 if self.format in ("bf16", "fp16") else 4


class Tile(NamedTuple):
    rows: int
    outputs: int
    depth: int
    parts: int = 1
    warps: int = 4
    stages: int = 1
    swap: bool = False
    registers: int | None = None


class MatvecTile(NamedTuple):
    outputs: int
    depth: int
    warps: int
    mma: bool = False


class DecodeTile(NamedTuple):
    parts: int
    keys: int
    warps: int
    heads: int = 1


class PrefillTile(NamedTuple):
    rows: int
    keys: int
    warps: int
    stages: int


# The microseconds that a block takes for every 1,024 inputs.
_BF16_TILES = {
    Tile(16, 32, 256): 2.0,
    Tile(16, 64, 128): 2.2,
    Tile(32, 64, 128, swap=True): 2.2,
    Tile(64, 32, 128): 2.3,
    Tile(64, 64, 128): 3.4,
    Tile(64, 128, 64): 6.0,
    Tile(128, 64, 128, warps=8): 5.7,
    Tile(128, 128, 64, warps=8): 8.3,
    Tile(128, 256, 64, warps=8): 14.0,
}
_INT8_TILES = {
    Tile(16, 32, 256): 1.5,
    Tile(16, 64, 256, swap=True): 1.9,
    Tile(32, 64, 128, swap=True): 2.4,
    Tile(64, 64, 256, swap=True): 3.6,
    Tile(64, 128, 128, warps=8, swap=True): 5.2,
    Tile(128, 128, 128, warps=8, swap=True): 8.3,
}
# A codec has matmuls of many kinds, and each tile of each kind is another kernel to compile.
_FP16_TILES = {Tile(16, 64, 128): 2.2, Tile(64, 64, 64): 4.0}
_FLOAT_TILES = {
    "tf32": (Tile(16, 32, 128), Tile(64, 32, 64), Tile(64, 64, 64), Tile(128, 64, 32, warps=8)),
    "tf32x3": (Tile(16, 32, 64), Tile(64, 32, 32), Tile(64, 64, 32)),
}
# By preference.
_CONVOLUTION_TILES = (
    Tile(128, 256, 64, warps=8, stages=4),
    Tile(64, 192, 64, stages=3),
    Tile(64, 128, 64, stages=3),
    Tile(64, 96, 64, stages=4),
)


def matvec_tile(outputs: int, depth: int, format: str) -> MatvecTile:
    block = power_of_two(depth)
    if format not in ("bf16", "int8") or depth < 128 or outputs < 8:
        return MatvecTile(min(max(8192 // block, 2), 16), block, 4 if block <= 4096 else 8)
    warps = max(block // 256, 1) if block <= 4096 else 8
    if format == "bf16":
        height = 16 if depth <= 2048 <= outputs else 8
    else:
        height = 8 if block <= 4096 else 4
    return MatvecTile(height, 128 * warps, warps, mma=True)


def matmul_tile(gpu: Gpu, shape: Matmul) -> Tile:
    if shape.outputs == 1:
        return Tile(64, 1, 32)
    if tall := _convolution_tile(gpu, shape):
        return tall
    rates = (
        _FP16_TILES if shape.format == "fp16" else _INT8_TILES if shape.bits == 8 else _BF16_TILES
    )
    options = {}
    for tile in _FLOAT_TILES.get(shape.format, rates):
        for parts in (1,) if shape.gated else (1, 2, 4, 8):
            fitted = _fit(gpu, shape, tile._replace(parts=parts))
            if (tile.rows == 16) != (shape.rows <= 16) or shape.depth % (fitted.depth * parts):
                continue
            if shape.format in _FLOAT_TILES:
                options[fitted] = _float_microseconds(gpu, shape, fitted)
            else:
                options[fitted] = _microseconds(gpu, shape, fitted, rates[tile])
    return min(options, key=options.__getitem__)


def unit_tile(gpu: Gpu, rows: int, inputs: int, hidden: int, outputs: int) -> Tile | None:
    """For a fused residual unit, if it is narrow enough and has the rows to fill the GPU."""
    if hidden not in (32, 64, 96, 128, 192) or outputs % 32 or rows < 64 * gpu.multiprocessors:
        return None
    if hidden <= 96 or inputs % 64 or outputs % 64:
        return Tile(64, 32, 32, stages=4, registers=128 if hidden <= 96 else None)
    return Tile(64, 64, 64, stages=3)


def decode_tile(gpu: Gpu, op: ops.Attend, requests: int, merged_later: bool) -> DecodeTile:
    """Few heads spread their keys over the GPU. Many take a warp each, which needs no barriers,
    and in a large batch a warp reads its keys once for a pair of heads."""
    heads = requests * op.attention.heads
    spare = 2 * gpu.multiprocessors // heads
    paired = heads >= 12 * gpu.multiprocessors and op.attention.heads // op.cache.heads % 2 == 0
    if op.position is not None:
        return DecodeTile(1, 8 if spare or not paired else 4, 1, 1 + paired)
    if not spare:
        return DecodeTile(1, 8, 2 if heads <= 4 * gpu.multiprocessors else 1, 1 + paired)
    if merged_later:
        return DecodeTile(4, 8, 4)
    return DecodeTile(min(power_of_two(spare + 1) // 2, 16), 8, 4)


def prefill_tiles(
    gpu: Gpu, op: ops.Attend, requests: int, rows: int, block: int, element: int
) -> tuple[PrefillTile | None, PrefillTile]:
    """For storing keys and values, and for attending. A request of one tile needs one kernel."""
    short = op.position is not None and op.position + rows <= 32
    keys = 32 if short or block * element > 256 else 64
    tile = PrefillTile(16 if rows <= 16 else 32, keys, 4, 1 if short else 2)
    if element == 4:
        return tile if rows > tile.rows else None, tile
    if rows > tile.rows:
        return PrefillTile(8, 32, 4, 1), tile
    many = requests * op.attention.heads >= 4 * gpu.multiprocessors
    warps = max(tile.rows * block // (2048 if many else 512), 1)
    return None, tile._replace(keys=tile.rows if short else keys, warps=min(warps, 8))


def _convolution_tile(gpu: Gpu, shape: Matmul) -> Tile | None:
    """A codec's convolutions fill the GPU many times over, and wait on the second-level cache.
    So their tiles cover the outputs with none to spare."""
    if shape.format not in ("tf32", "fp16") or shape.gated:
        return None
    for tile in _CONVOLUTION_TILES:
        tile = tile._replace(depth=math.gcd(128 // shape.operand_bytes, shape.run))
        room = (tile.rows + tile.outputs) * tile.depth * shape.operand_bytes * tile.stages
        deep = tile.rows == 64 or shape.depth >= 1024
        fits = deep and shape.outputs % tile.outputs == 0 and room <= gpu.shared_bytes
        if fits and _waves(gpu, shape, tile) >= 0.9:
            return tile
    return None


def _waves(gpu: Gpu, shape: Matmul, tile: Tile) -> float:
    blocks = ceil_div(shape.rows, tile.rows) * ceil_div(shape.outputs, tile.outputs)
    return blocks * tile.parts / gpu.multiprocessors


def _fit(gpu: Gpu, shape: Matmul, tile: Tile) -> Tile:
    """A block that has a multiprocessor to itself buffers deeply. Others leave room for two."""
    alone = _waves(gpu, shape, tile) <= 1 or tile.outputs == 256
    room = min(gpu.shared_bytes, (200 if alone else 100) << 10)
    line = tile.rows * shape.operand_bytes + tile.outputs * (
        1 if shape.bits == 8 else shape.operand_bytes
    )
    depth = math.gcd(tile.depth, shape.run)
    while 3 * line * depth > room:
        depth //= 2
    stages = 3 if shape.format == "tf32x3" else min(room // (line * depth), 5)
    return tile._replace(depth=depth, stages=stages)


def _microseconds(gpu: Gpu, shape: Matmul, tile: Tile, rate: float) -> float:
    waves = _waves(gpu, shape, tile)
    busiest = (max(waves, 1) + math.ceil(waves)) / 2
    block = rate * shape.depth / tile.parts / 1024 + tile.rows * tile.outputs / 7e3
    summing = tile.parts * (shape.rows * shape.outputs / 1.1e6 + 0.12)
    return busiest * block + (summing + 1.2 * (not shape.finished_later)) * (tile.parts > 1)


def _float_microseconds(gpu: Gpu, shape: Matmul, tile: Tile) -> float:
    waves, depth = _waves(gpu, shape, tile), shape.depth // tile.parts
    busiest = (max(waves, 1) + math.ceil(waves)) / 2
    loading = busiest * (tile.rows + tile.outputs) * depth * shape.operand_bytes / 70e3
    waiting = 0.2 * depth / tile.depth
    storing = busiest * tile.rows * tile.outputs / 4e3
    summing = tile.parts * shape.rows * shape.outputs / 1e6 + 1.2 * (not shape.finished_later)
    return max(loading, waiting) + storing + summing * (tile.parts > 1)
