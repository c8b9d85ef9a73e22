"""Reading a peer's clock through its heartbeat."""

from collections import deque

_SAMPLES = 40
"""Few enough that the clocks cannot drift apart by much in the time that they span."""


class PeerClock:
    def __init__(self) -> None:
        self.ahead_s: float | None = None
        """How far it is ahead of ours, give or take half of the quickest round trip."""
        self._asked: deque[float] = deque()
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)

    @property
    def round_trip_s(self) -> float | None:
        """The median of the latest few."""
        latest = sorted(took for took, _ in list(self._samples)[-5:])
        return latest[len(latest) // 2] if latest else None

    def asked(self, now: float) -> None:
        self._asked.append(now)

    def answered(self, theirs: float, now: float) -> None:
        if self._asked:
            then = self._asked.popleft()
            self._samples.append((now - then, theirs - (then + now) / 2))
            self.ahead_s = min(self._samples)[1]
