"""The arithmetic of rows: which ones of its input an operator needs for some of its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise


@dataclass(frozen=True)
class Window:
    """Slides down an input of `height` rows, which is padded `above` and `below`."""

    height: int
    size: int = 1
    stride: int = 1
    above: int = 0
    below: int = 0
    zoom: int = 1
    """How many rows of output each position gives."""
    mirrors: bool = False
    """Whether the padding is a reflection of the input."""

    def reads(self, rows: range) -> range:
        return overlap(self._span(rows), range(self.height))

    def pads(self, rows: range) -> tuple[int, int]:
        """A pool's last window may hang over the padding too, and that part is not padding."""
        span = self._span(rows)
        return max(-span.start, 0), max(min(span.stop - self.height, self.below), 0)

    def computable(self, rows: range, most: int) -> range:
        """These rows, and as few more of the `most` as let the operator run on what they read."""
        rows = range(rows.start - rows.start % self.zoom, rows.stop + -rows.stop % self.zoom)
        while not self.can_compute(rows) and len(rows) < most:
            rows = overlap(range(rows.start - 1, rows.stop + 1), range(most))
        return rows

    def can_compute(self, rows: range) -> bool:
        read, pads = len(self.reads(rows)), self.pads(rows)
        return read > (max(pads) if self.mirrors else 0) and read + sum(pads) >= self.size

    def _span(self, rows: range) -> range:
        first, last = rows[0] // self.zoom, rows[-1] // self.zoom
        return range(first * self.stride - self.above, last * self.stride - self.above + self.size)


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def hull(*runs: range) -> range:
    return range(min(run.start for run in runs), max(run.stop for run in runs))


def divide_rows(height: int, shares: Sequence[float]) -> list[range]:
    """Runs in proportion to the shares, none of them empty.

    Rows that are left over go to the outer tiles first, which have only one border to compute.
    """
    counts = [1] * len(shares)
    from_outside = sorted(range(len(shares)), key=lambda n: min(n, len(shares) - 1 - n))
    for _ in range(height - len(shares)):
        counts[min(from_outside, key=lambda n: (counts[n] + 1) / shares[n])] += 1
    return [range(start, stop) for start, stop in pairwise([0, *accumulate(counts)])]
