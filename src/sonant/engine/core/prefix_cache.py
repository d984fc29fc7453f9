"""Gives sequences their slots and KV memory, and keeps recent prefixes for them to share."""

from collections import OrderedDict, deque
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

from sonant.backends.base import Runtime
from sonant.backends.graph import Program
from sonant.backends.slots import PAGE
from sonant.engine.core.table import SlotTable
from sonant.errors import InputError
from sonant.models.base import Segment

PREFIXES = 32
FEWEST_FRAMES = 8
_GROWTH = 128  # positions


def require_room(positions: int, room: int, advice: str) -> None:
    if positions + FEWEST_FRAMES > room:
        raise InputError(
            f"the prompt takes {positions:,} positions, and there is room for "
            f"{max(room - FEWEST_FRAMES, 0):,}; {advice}"
        )


@dataclass
class KvBudget:
    """The bytes of keys and values that running sequences may reserve, over all that share it."""

    limit: int = 0
    used: int = 0


class Prefill:
    """The part of a slot's prompt that is still to run."""

    def __init__(self, slot: int, segments: Collection[Segment]) -> None:
        self.slot = slot
        self.segments = deque(segment for segment in segments if segment.steps)
        self.done = 0  # steps of the first segment

    def advance(self, steps: int) -> None:
        self.done += steps
        if self.done == self.segments[0].steps:
            self.segments.popleft()
            self.done = 0


class PrefixCache:
    """Its methods give None when memory is short. They evict no prefix whose key is `wanted`."""

    def __init__(
        self,
        runtime: Runtime,
        programs: Mapping[str, Program],
        table: SlotTable,
        positions: int,
        budget: KvBudget,
        most: int,
    ) -> None:
        self._most = most
        self._runtime, self._programs, self._table = runtime, programs, table
        # A prefix and its child each hold a copy of the page where they meet.
        self.room = min(positions, (runtime.slots.pages - 1) * PAGE)
        self._prefixes = OrderedDict[Hashable, Prefill]()
        self._budget, self._reserved = budget, dict[int, int]()
        budget.limit = max(budget.limit, runtime.slots.pages * PAGE * runtime.position_bytes)

    def find(self, key: Hashable) -> Prefill | None:
        """It may have segments still to run."""
        if found := self._prefixes.get(key):
            self._prefixes.move_to_end(key)
        return found

    def add(
        self, key: Hashable, segments: list[Segment], wanted: Collection[Hashable]
    ) -> Prefill | None:
        positions = self._end_of(segments, None)
        if len(self._prefixes) >= self._most and not self._evict(wanted):
            return None
        if (slot := self._open(positions, None, wanted)) is None:
            return None
        self._prefixes[key] = prefill = Prefill(slot, segments)
        return prefill

    def open(
        self, prompt: list[Segment], steps: int, parent: int | None, wanted: Collection[Hashable]
    ) -> tuple[int, int] | None:
        """A slot and the steps that it has room for, all reserved so that none can run out."""
        start = self._end_of(prompt, parent)
        steps = min(steps, self.room - start)
        size = (start + steps - self._length(parent)) * self._runtime.position_bytes
        if self._budget.used + size > self._budget.limit:
            return None
        if (slot := self._open(start + steps, parent, wanted)) is None:
            return None
        self._reserved[slot] = size
        self._budget.used += size
        return slot, steps

    def close(self, slot: int, keep: Hashable | None = None) -> None:
        """With `keep`, it becomes the prefix with that key instead, and its codec starts afresh."""
        self._budget.used -= self._reserved.pop(slot, 0)
        self._table.free(slot)
        if keep is None:
            self._runtime.close(slot)
            return
        if replaced := self._prefixes.pop(keep, None):
            self.close(replaced.slot)
        if len(self._prefixes) >= self._most:
            self._evict(())
        self._table.codec_position[slot], self._prefixes[keep] = 0, Prefill(slot, ())

    def grow(self, key: Hashable, positions: int) -> int | None:
        """The slot of a prefix that is run call by call, made or moved to fit `positions`."""
        found = self.find(key)
        slot = found.slot if found else None
        if slot is None or self._runtime.slots.table[slot, max(positions - 1, 0) // PAGE] < 0:
            if (slot := self._open(min(positions + _GROWTH, self.room), slot, {key})) is None:
                return None
            self.close(slot, keep=key)
        self._table.position[slot] = positions
        return slot

    def forget(self, slot: int) -> Hashable:
        """Drops a prefix whose prefill failed, and returns its key."""
        key = next(key for key, prefill in self._prefixes.items() if prefill.slot == slot)
        self.close(self._prefixes.pop(key).slot)
        return key

    def in_use(self) -> tuple[int, int]:
        """Slots and pages, not counting the cached prefixes."""
        slots, kept = self._runtime.slots, [prefill.slot for prefill in self._prefixes.values()]
        pages = set(slots.table[kept].ravel().tolist()) - {-1}
        return slots.slots_in_use - len(kept), slots.pages_in_use - len(pages)

    def _length(self, slot: int | None) -> int:
        return 0 if slot is None else int(self._table.position[slot])

    def _end_of(self, segments: list[Segment], parent: int | None) -> int:
        own = sum(s.steps for s in segments if self._programs[s.program].stage == "prefill")
        end = self._length(parent) + own
        require_room(end, self.room, "shorten the voice or the text, or raise kv_memory_mb")
        return end

    def _open(self, positions: int, parent: int | None, wanted: Collection[Hashable]) -> int | None:
        table, inherited = self._table, self._length(parent)
        while (slot := self._runtime.open(positions, parent, inherited)) is None:
            if not self._evict(wanted):
                return None
        table.position[slot] = inherited
        table.codec_position[slot] = 0 if parent is None else table.codec_position[parent]
        if parent is not None:  # The first to use a prefix pays for making it.
            table.seconds[:, slot], table.seconds[:, parent] = table.seconds[:, parent], 0
        return slot

    def _evict(self, wanted: Collection[Hashable]) -> bool:
        """Running children keep the pages they share, so any prefix can go."""
        for key in self._prefixes:
            if key not in wanted:
                self.close(self._prefixes.pop(key).slot)
                return True
        return False
