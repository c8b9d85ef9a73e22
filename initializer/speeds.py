"""How fast replicas are, and how many frames a slow one may hold. No I/O, no threads and no clock.

Results leave in order, and only so many may wait for an earlier one. If the others finish more
than that while a slow replica works on its frames, they all stand still, and the cluster is
slower with it than without. Such a replica gets fewer frames at a time, or none.
"""

from collections import Counter, defaultdict, deque
from statistics import harmonic_mean, median_low
from typing import TypeAlias

from ..core.values import Address, Placement

Replica: TypeAlias = tuple[int, Address]
"""A part's index, and a node that holds it."""

_SAMPLES = 3
"""Its time is the best of these, so that one hiccup does not count against it."""

_KEPT = 9
_DIFFERENT = 1.2
_UNEQUAL = 1.5
_TOO_SLOW = 6
_CAUTION = 0.07
_JITTER_MS = 10
_FIRST_JITTER_MS = 200
_TRIES_APART = 50
"""One that gets no frames is tried again after this many times its time for a frame."""


class Speeds:
    def __init__(self) -> None:
        self._times_ms: dict[Replica, deque[float]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._frames: Counter[int] = Counter()
        self._last_frame: dict[Replica, int] = {}

    def record(self, replica: Replica, time_ms: float) -> None:
        self._times_ms[replica].append(max(time_ms, 1e-3))
        self._frames[replica[0]] += 1
        self._last_frame[replica] = self._frames[replica[0]]

    def unequal(self, placement: Placement) -> dict[int, dict[Address, float]]:
        """For each part whose replicas plainly differ, the times to share their frames by.

        The slower ones count as a little slower still. Too few frames for one of those cost
        little, but with too many it sets the pace for all.
        """
        found = {}
        for part, times in enumerate(self._usual(placement)):
            best = min(times.values(), default=0)
            is_known = all(len(self._times_ms[part, at]) >= _SAMPLES for at in times)
            jitter_ms = _JITTER_MS if is_known else _FIRST_JITTER_MS
            if times and max(times.values()) > _DIFFERENT * best + jitter_ms:
                # Beyond that, `limits` holds it back, and tries it again.
                ratios = {at: min(time / best, _TOO_SLOW) for at, time in times.items()}
                found[part] = {at: best * ratio ** (1 + _CAUTION) for at, ratio in ratios.items()}
        return found

    def frames_to_fill(self, placement: Placement, is_live: bool) -> float:
        """How many unequal replicas need in flight, all to be busy; 0 if they are equal.

        Queues form before that, at one while another idles, so they tell nothing here. A live
        frame keeps its place until those before it are done, so each counts as the slowest does.
        """
        usual = [sorted(times.values()) for times in self._usual(placement)]
        if not all(usual) or not self.unequal(placement):
            return 0
        useful = [[time for time in times if time < _TOO_SLOW * times[0]] for times in usual]
        rate = min(sum(1 / time for time in times) for times in useful)
        return rate * sum(times[-1] if is_live else harmonic_mean(times) for times in useful)

    def limits(self, placement: Placement, places: int) -> dict[int, dict[Address, int]]:
        """For each part with slow replicas, the most unfinished frames that each should have."""
        limits: dict[int, dict[Address, int]] = defaultdict(dict)
        for part, addresses in enumerate(placement):
            samples = {address: self._times_ms[part, address] for address in addresses}
            times = {at: min(list(each)[-_SAMPLES:]) for at, each in samples.items() if each}
            rate, best = sum(1 / time for time in times.values()), min(times.values(), default=0)
            for address, time in times.items():
                if time > _UNEQUAL * best + _JITTER_MS:
                    meanwhile = time * rate
                    unused = self._frames[part] - self._last_frame[part, address]
                    is_due = len(samples[address]) < _SAMPLES or unused > _TRIES_APART * meanwhile
                    limits[part][address] = max(int(places / meanwhile), int(is_due))
        return dict(limits)

    def _usual(self, placement: Placement) -> list[dict[Address, float]]:
        return [
            {at: median_low(each) for at in addresses if (each := self._times_ms[part, at])}
            for part, addresses in enumerate(placement)
        ]
