"""The log of something that comes and goes, which stays short however often it does."""

import logging
import math

_MAX_REPORTED = 5
_HOUR_S = 3600.0


class OutageLog:
    """A line for each change of state, but for no more than a few outages an hour."""

    def __init__(self, log: logging.Logger, name: str, never_worked: str) -> None:
        """`never_worked` follows the name where "is lost" would not be true."""
        self._log = log
        self._name = name
        self._never_worked = never_worked
        self._has_worked = False
        self._said_up: bool | None = None
        self._hour_ends = -math.inf
        self._reported = 0

    def up(self) -> None:
        if not self._said_up:
            self._log.info("%s is %s", self._name, "back" if self._has_worked else "connected")
            self._said_up = self._has_worked = True

    def down(self, reason: str, now: float) -> None:
        """Call it at each failed try, so that an outage that lasts is reported in the end."""
        if self._said_up is False:
            return
        if now >= self._hour_ends:
            self._hour_ends, self._reported = now + _HOUR_S, 0
        if self._reported == _MAX_REPORTED:
            return
        self._reported += 1
        self._said_up = False
        state = "is lost" if self._has_worked else self._never_worked
        is_last = self._reported == _MAX_REPORTED
        note = " It comes and goes: further outages in this hour are not logged." * is_last
        self._log.warning("%s %s: %s. Trying again.%s", self._name, state, reason, note)
