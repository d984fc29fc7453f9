"""Stops sequences that loop, fall silent or overflow, a batch at a time."""

import math
from collections.abc import Iterator

import numpy as np

from sonant.arrays import Array, Floats
from sonant.engine.core.messages import NON_FINITE, SILENCE
from sonant.engine.core.table import SlotTable
from sonant.models.base import Stop
from sonant.models.loops import PAUSE_MARGIN, LoopRule, has_two_equal_pairs

# A real codec gives one code all through a pause, so a stall must outlast the longest silence.
LOOPS = LoopRule(stall=40, margin=PAUSE_MARGIN)
LONGEST_SILENCE_S = 3.0
# Power above this is sound. In a quiet voice, so is any within 25 dB of its peak, down to a floor.
SOUND_POWER = 10 ** (-54 / 10)
FAINTEST_POWER = 10 ** (-85 / 10)
_UNDER_PEAK = 10 ** (-25 / 10)
LOOP_CHECK_EVERY = 16  # frames
_BLOCKS_IN_FRAME = 8


def block_samples(frame_samples: int) -> int:
    return math.gcd(frame_samples, frame_samples // _BLOCKS_IN_FRAME)


def block_power(pcm: Floats) -> Floats:
    """[frames, blocks], from [frames, samples]"""
    blocks = pcm.reshape(len(pcm), -1, block_samples(pcm.shape[1]))
    return np.asarray(np.vecdot(blocks, blocks) / np.float32(blocks.shape[2]))


def sound_threshold(peak_power: Array | float) -> Array:
    return np.asarray(np.minimum(np.maximum(peak_power * _UNDER_PEAK, FAINTEST_POWER), SOUND_POWER))


def stop_loops(table: SlotTable, slots: Array) -> None:
    """For slots that have just made a frame."""
    counts = table.frames[slots]
    due = (counts % LOOP_CHECK_EVERY == 0) & (counts >= LOOPS.stall) & table.guarded[slots]
    if not np.count_nonzero(due):
        return
    slots = slots[due]
    slots = slots[has_two_equal_pairs(table.latest_frames(slots, LOOPS.screening_span))]
    if not len(slots := slots[table.received[slots] < table.limit[slots]]):
        return
    stalled, periodic = LOOPS.find(table.latest_frames(slots, LOOPS.span), table.frames[slots])
    for row in (stalled | periodic).nonzero()[0]:
        table.stop(slots[row], table.received[slots[row]], "stall" if stalled[row] else "loop")


def check_audio(
    table: SlotTable, slots: Array, counts: Array, levels: Array, patience: int
) -> Iterator[Stop]:
    """Follows the sound in a codec batch. `levels` holds each frame's highest power, one chunk
    after another. Each stop's limit is how many of that chunk's frames to keep."""
    offsets = np.arange(counts.max())
    present = offsets < counts[:, None]
    padded = np.zeros(present.shape)
    padded[present] = levels
    peaks = np.maximum(np.fmax.accumulate(padded, 1), table.peak_power[slots, None])
    numbers = table.decoded[slots, None] + offsets + 1
    sounds = np.maximum.accumulate(numbers * (padded > sound_threshold(peaks)), 1)
    sounds = np.maximum(sounds, table.last_sound[slots, None])
    table.peak_power[slots], table.last_sound[slots] = peaks[:, -1], sounds[:, -1]
    broken = ~np.isfinite(padded)
    faults = broken | (present & table.guarded[slots, None] & (numbers - sounds >= patience))
    for row in faults.any(1).nonzero()[0]:
        first = faults[row].argmax()
        yield Stop(row, first, NON_FINITE) if broken[row, first] else Stop(row, first + 1, SILENCE)
