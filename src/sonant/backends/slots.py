"""Who holds each slot and each page of keys and values."""

import numpy as np

PAGE = 16  # positions


def pages_for(positions: int) -> int:
    return -(-positions // PAGE)


class Slots:
    """The slot and pages that were freed last go first, so the memory touched stays small."""

    def __init__(self, count: int, positions: int, kv_bytes: int, position_bytes: int) -> None:
        self.count = count
        self.pages = count * pages_for(positions)
        if position_bytes:
            self.pages = min(self.pages, kv_bytes // (PAGE * position_bytes))
        self.table = np.full((count, pages_for(positions)), -1, np.int32)
        self._free_slots = list(range(count))[::-1]
        self._free_pages = list(range(self.pages))[::-1]
        # Lists, since NumPy gives up the interpreter lock to index even a few pages.
        self._holders = [0] * self.pages
        self._held: dict[int, list[int]] = {}

    @property
    def slots_in_use(self) -> int:
        return self.count - len(self._free_slots)

    @property
    def pages_in_use(self) -> int:
        return self.pages - len(self._free_pages)

    def open(
        self, positions: int, parent: int | None, inherited: int
    ) -> tuple[int, tuple[int, int] | None] | None:
        """A slot that shares its parent's full pages, and the part-filled page to copy for it."""
        total, shared = pages_for(positions), inherited // PAGE
        fits = total <= self.table.shape[1] and total - shared <= len(self._free_pages)
        if not fits or not self._free_slots:
            return None
        slot, theirs = self._free_slots.pop(), [] if parent is None else self._held[parent]
        held = theirs[:shared] + [self._free_pages.pop() for _ in range(total - shared)]
        self._held[slot] = self.table[slot, :total] = held
        for page in held:
            self._holders[page] += 1
        return slot, (theirs[shared], held[shared]) if inherited % PAGE else None

    def close(self, slot: int) -> None:
        held = self._held.pop(slot)
        for page in reversed(held):
            self._holders[page] -= 1
            if not self._holders[page]:
                self._free_pages.append(page)
        self.table[slot, : len(held)] = -1
        self._free_slots.append(slot)
