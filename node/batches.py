"""Which waiting steps run next, and together. No I/O, no threads and no clock."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class _Batch(Generic[T]):
    kind: Hashable
    size: int
    due: float
    items: list[T]


class Batches(Generic[T]):
    """Oldest first, but a batch that waits to be filled holds up nothing behind it."""

    def __init__(self) -> None:
        self._waiting: list[_Batch[T]] = []

    def add(self, item: T, kind: Hashable, size: int, due: float) -> None:
        """The item goes with up to `size - 1` others of its kind, and by `due` at the latest."""
        for batch in self._waiting if size > 1 else ():
            if len(batch.items) < batch.size == size and batch.kind == kind:
                batch.items.append(item)
                batch.due = min(batch.due, due) if len(batch.items) < size else -math.inf
                return
        self._waiting.append(_Batch(kind, size, due if size > 1 else -math.inf, [item]))

    def take(self, now: float) -> list[T]:
        """Empty if none is ready before `next_due`."""
        for index, batch in enumerate(self._waiting):
            if batch.due <= now:
                return self._waiting.pop(index).items
        return []

    @property
    def next_due(self) -> float:
        return min((batch.due for batch in self._waiting), default=math.inf)
