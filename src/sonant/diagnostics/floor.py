"""The least time that one frame of one stream could take on a device."""

from collections.abc import Mapping, Sequence

from sonant.backends import ops
from sonant.backends.base import Backend, Rates
from sonant.backends.graph import Program
from sonant.weights.checkpoint import Matrix
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK

# Integer formats carry a two-byte scale for each block.
_WEIGHT_BYTES = {"fp32": 4, "bf16": 2, "int8": 1 + 2 / BLOCK, "int4": 0.5 + 2 / BLOCK}
_KV_BYTES = {"fp32": 4, "bf16": 2, "int8": 1}


def floor_seconds(
    programs: Mapping[str, Program],
    precision: Precision,
    steps_taken: float,
    backend: Backend | None,
    rates: Rates,
) -> dict[str, float]:
    """Backbone and head are bound by the bytes they read, and the codec by its arithmetic.

    Caches hold `steps_taken` steps. Leaving out the prompt keeps the floor on the low side. With
    no `backend`, every convolution counts as summed directly.
    """
    step, head = programs["step"], programs["head"]
    weights = [op.weight for op in (*step.ops, *head.ops) if isinstance(op, ops.Linear)]
    reads = _read_seconds(weights, precision, rates)
    in_step = sum(isinstance(op, ops.Linear) for op in step.ops)
    kv_bytes = _kv_elements(step) * steps_taken * _KV_BYTES[precision.kv]
    return {
        "backbone": sum(reads[:in_step]) + kv_bytes / rates.bytes_per_s,
        "head": sum(reads[in_step:]),
        "codec": _arithmetic_seconds(programs["codec"], precision, steps_taken, backend, rates),
    }


def raised_to_run(rates: Rates, floor: Mapping[str, float], took: Mapping[str, float]) -> Rates:
    """A shared host's memory can be far slower while it is probed than during the run. A stage that
    read its weights faster than the probe did is then the better measure of it."""
    stages = [stage for stage in ("backbone", "head") if took.get(stage)]
    gain = max([1.0, *(floor[stage] / took[stage] for stage in stages)])
    rereads = {size: gain * rate for size, rate in rates.reread_bytes_per_s.items()}
    return rates._replace(bytes_per_s=gain * rates.bytes_per_s, reread_bytes_per_s=rereads)


def _read_seconds(weights: Sequence[Matrix], precision: Precision, rates: Rates) -> list[float]:
    """For each read of a frame. It is faster if few other bytes came since the same matrix's last
    read, in this frame or the one before, as a cache may then still hold it."""
    sizes = {w.name: w.size * _WEIGHT_BYTES[precision.of(w.part)] for w in weights}
    order, seconds = [w.name for w in weights], []
    for index, name in enumerate(order):
        earlier = (order[index:] + order[:index])[::-1]
        footprint = sum(sizes[other] for other in set(earlier[: earlier.index(name) + 1]))
        # A measured footprint stands for those up to twice its size.
        faster = [rate for size, rate in rates.reread_bytes_per_s.items() if 2 * size > footprint]
        seconds.append(sizes[name] / max([rates.bytes_per_s, *faster]))
    return seconds


def _kv_elements(program: Program) -> int:
    caches = [op.cache for op in program.ops if isinstance(op, ops.Attend)]
    return sum(2 * cache.heads * cache.head_size for cache in caches if cache.window is None)


def _arithmetic_seconds(
    program: Program,
    precision: Precision,
    steps_taken: float,
    backend: Backend | None,
    rates: Rates,
) -> float:
    seconds = 0.0
    for op in program.ops:
        if isinstance(op, ops.Linear):
            direct = precision.of(op.weight.part), op.out.rows * op.weight.size
            format, work = backend.matmul_work(op, precision) if backend else direct
            seconds += work / rates.format_multiply_adds_per_s.get(
                format, rates.multiply_adds_per_s
            )
        elif isinstance(op, ops.Attend):
            seen = min(op.cache.window or 0, op.out.rows * steps_taken)
            seconds += op.out.rows * 2 * op.out.channels * seen / rates.multiply_adds_per_s
    return seconds
