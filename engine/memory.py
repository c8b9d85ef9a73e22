"""The memory that running a slice takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Need:
    """A slice's peak memory, in either way of loading it. The factors are measured ones."""

    weights: int
    working: int

    @property
    def lean(self) -> int:
        return self.weights + 2 * self.working

    @property
    def fast(self) -> int:
        """The runtime makes a copy of the weights in an order that suits the processor."""
        return 21 * self.weights // 10 + 4 * self.working
