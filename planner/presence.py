"""Which nodes a plan may count on. No I/O, no threads and no clock.

A node is lost when it has been unreachable for a while, and is taken back when it has answered for
a while. That probation grows with each loss, so a node that comes and goes is soon left out.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..core.values import Address

LOST_AFTER_S = 10.0

FIRST_PROBATION_S = 2.0
"""So that machines which are switched on together mostly join in one change."""

SECOND_PROBATION_S = 60.0
LONGEST_PROBATION_S = 3600.0
"""A node that has answered for this long has its losses forgotten."""


@dataclass
class _Record:
    is_trusted: bool
    is_up: bool
    since: float
    losses: int = 0

    @property
    def probation_s(self) -> float:
        if self.losses < 2:
            return FIRST_PROBATION_S
        return min(math.ldexp(SECOND_PROBATION_S, min(self.losses - 2, 32)), LONGEST_PROBATION_S)


class Presence:
    def __init__(self, listed: Iterable[Address], present: Collection[Address], now: float) -> None:
        self._records = {at: _Record(at in present, at in present, now) for at in listed}

    @property
    def trusted(self) -> frozenset[Address]:
        return frozenset(at for at, record in self._records.items() if record.is_trusted)

    @property
    def answering(self) -> frozenset[Address]:
        return frozenset(at for at, record in self._records.items() if record.is_up)

    @property
    def is_in_doubt(self) -> bool:
        """Whether a node is down, but not yet for long enough to be lost."""
        return not self.trusted <= self.answering

    def seen(self, address: Address, is_up: bool, now: float) -> None:
        record = self._records[address]
        if record.is_up != is_up:
            record.is_up, record.since = is_up, now
        lasted = now - record.since
        if is_up and lasted >= record.probation_s:
            record.is_trusted = True
            record.losses *= lasted < LONGEST_PROBATION_S
        elif not is_up and record.is_trusted and lasted >= LOST_AFTER_S:
            record.is_trusted = False
            record.losses += 1

    def trust_answering(self) -> None:
        """For when frames stand still without them."""
        for record in self._records.values():
            record.is_trusted |= record.is_up
