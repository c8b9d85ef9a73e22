"""The memory that running a slice takes. Nodes, plans and `inspect` all go by this.

The factors are measured ones: benchmarks/memory.py checks them against real nodes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self

QUEUED_FRAMES = 2
"""Whose inputs a node must have room for, beside the one that it runs."""

_GRAPH_COPIES = 8
"""As parsed, as optimised, and the kernels made from it."""
_MAX_TABLES = 4_000_000
"""Beyond this, a graph's bytes are weights, which are held twice."""


class Sizes(Protocol):
    """Of a part's tensors, in the compiler's form or the wire's."""

    @property
    def working_bytes(self) -> int: ...

    @property
    def queue_bytes(self) -> int: ...

    @property
    def handling_bytes(self) -> int: ...

    @property
    def largest_bytes(self) -> int: ...


@dataclass(frozen=True)
class Need:
    """A slice's peak memory in each way of loading it, on top of the node's own."""

    weights: int
    working: int
    """The most that its tensors take at once."""
    largest: int = 0
    """Of the weights that fast loading copies."""
    frames: int = 0
    """For those that wait, arrive or leave."""

    @classmethod
    def of(cls, graph: int, weights: Iterable[int], sizes: Sizes) -> Self:
        """From the sizes of a slice's files."""
        weights = list(weights)
        tables = 2 * graph + min((_GRAPH_COPIES - 2) * graph, _MAX_TABLES)
        frames = sizes.queue_bytes + sizes.handling_bytes
        largest = sizes.largest_bytes or max(weights, default=0)
        return cls(sum(weights) + tables, sizes.working_bytes, largest, frames)

    @property
    def lean(self) -> int:
        """The runtime's pool of tensors has gaps."""
        return self.weights + 7 * self.working // 4 + self.frames

    @property
    def fast(self) -> int:
        """Weights are copied into an order that suits the processor, and held twice meanwhile."""
        return self.lean + self.largest

    @property
    def copied(self) -> int:
        """With an engine that keeps the weights beside its copy of them."""
        return 21 * self.weights // 10 + 4 * self.working + self.frames


LEAN_TO_COPIED = Need(1000, 0).lean / Need(1000, 0).copied


def megabytes(size: int) -> str:
    """A need, rounded up, so that a `memory` of this figure is enough."""
    return f"{-(-size // 10**6):,} MB"
