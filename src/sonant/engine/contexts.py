"""Gives jobs their slots, and keeps recent prefixes (voices, conversations) for them to share."""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping, Sequence

from sonant.backends.base import Runtime
from sonant.backends.graph import Program
from sonant.backends.slots import PAGE
from sonant.engine.jobs import Context
from sonant.errors import InputError
from sonant.models.base import Prefix, Segment, Take

PREFIXES = 32
FEWEST_FRAMES = 8


class Contexts:
    def __init__(self, runtime: Runtime, programs: Mapping[str, Program], positions: int) -> None:
        self._runtime, self._programs = runtime, programs
        # A prefix and its child each hold a copy of the page where they meet.
        self.room = min(positions, (runtime.slots.pages - 1) * PAGE)
        self._prefixes = OrderedDict[Hashable, Context]()

    def prefix(self, prefix: Prefix, wanted: Collection[Hashable]) -> Context | None:
        """It may have segments still to run. None if memory is short."""
        if prefix.key not in self._prefixes:
            if len(self._prefixes) >= PREFIXES and not self._evict(wanted):
                return None
            segments = prefix.segments()
            positions = self._positions(segments)
            self._require_room(positions)
            if (slot := self._open(positions, None, wanted)) is None:
                return None
            self._prefixes[prefix.key] = Context(slot, segments, None)
        self._prefixes.move_to_end(prefix.key)
        return self._prefixes[prefix.key]

    def open(
        self, take: Take, parent: Context | None, wanted: Collection[Hashable]
    ) -> Context | None:
        """Reserves memory for the take's every frame, so that it can never run out midway."""
        prompt = self._positions(take.prompt) + (parent.position if parent else 0)
        self._require_room(prompt)
        if prompt + take.limit > self.room:
            take.stop(self.room - prompt, "cap")
        slot = self._open(prompt + take.limit, parent, wanted)
        return None if slot is None else Context(slot, take.prompt, parent)

    def close(self, context: Context, keep: Hashable | None = None) -> None:
        """With `keep`, it becomes the prefix with that key instead, and its codec starts afresh."""
        if keep is None:
            self._runtime.close(context.slot)
            return
        if replaced := self._prefixes.pop(keep, None):
            self.close(replaced)
        if len(self._prefixes) >= PREFIXES:
            self._evict(())
        context.codec_position, self._prefixes[keep] = 0, context

    def forget(self, context: Context) -> None:
        """Drops a prefix whose prefill failed."""
        for key in [key for key, kept in self._prefixes.items() if kept is context]:
            self.close(self._prefixes.pop(key))

    def in_use(self) -> tuple[int, int]:
        """Slots and pages, not counting the cached prefixes."""
        slots, kept = self._runtime.slots, [context.slot for context in self._prefixes.values()]
        pages = set(slots.table[kept].ravel().tolist()) - {-1}
        return slots.slots_in_use - len(kept), slots.pages_in_use - len(pages)

    def _positions(self, segments: Sequence[Segment]) -> int:
        return sum(s.steps for s in segments if self._programs[s.program].stage == "prefill")

    def _require_room(self, prompt: int) -> None:
        if prompt + FEWEST_FRAMES > self.room:
            raise InputError(
                f"the voice and text take {prompt:,} positions, and there is room for "
                f"{max(self.room - FEWEST_FRAMES, 0):,}; shorten them, or raise kv_memory_mb"
            )

    def _open(
        self, positions: int, parent: Context | None, wanted: Collection[Hashable]
    ) -> int | None:
        inherited = (parent.slot, parent.position) if parent else (None, 0)
        while (slot := self._runtime.open(positions, *inherited)) is None and self._evict(wanted):
            pass
        return slot

    def _evict(self, wanted: Collection[Hashable]) -> bool:
        """Running children keep the pages they share, so any prefix can go."""
        for key in self._prefixes:
            if key not in wanted:
                self.close(self._prefixes.pop(key))
                return True
        return False
