"""The default window: enough frames in flight to fill the pipeline, and few more.

A frame's time is either needed (computing, and travelling on an idle link) or spent in a queue.
If frames need half of their time, half as many would fill the pipeline too. So the window moves
to the needed share of itself, with some slack: it grows until queues form, and stops there.

Results leave in order, and only so many may wait for an earlier one. If the others finish more
than that while a slow replica works on its frames, they all stand still, and the cluster is
slower with it than without. Such a replica gets fewer frames at a time, or none.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from statistics import harmonic_mean, median_low
from typing import TypeAlias

from ...core.values import INITIALIZER, MAX_FRAMES, Address, Deployment, Hop, Placement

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

_SLACK = 1.5
_LIVE_SLACK = 1.2
"""A fresh frame is worth more than the last few percent of speed."""

_NO_QUEUES = 0.95
_MIN_RESULTS = 8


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

    def limits(self, placement: Placement, capacity: int) -> dict[int, dict[Address, int]]:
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
                    limits[part][address] = max(int(capacity / meanwhile), int(is_due))
        return dict(limits)

    def _usual(self, placement: Placement) -> list[dict[Address, float]]:
        return [
            {at: median_low(each) for at in addresses if (each := self._times_ms[part, at])}
            for part, addresses in enumerate(placement)
        ]


class Pacer:
    def __init__(self, deployment: Deployment, placement: Placement) -> None:
        replicas: Counter[str] = Counter()
        at_once: Counter[str] = Counter()
        awaited: Counter[str] = Counter()
        for part, addresses in zip(deployment.parts, placement, strict=True):
            role, batched = part.role, len(addresses) * part.batch.size
            replicas[role] = max(replicas[role], len(addresses))
            at_once[role] = max(at_once[role], batched)
            awaited[role] = max(awaited[role], batched if part.batch.wait_ms else len(addresses))
        self.most = min(2 * at_once.total() + 1, max(MAX_FRAMES, 2 * replicas.total() + 1))
        self.window = min(awaited.total() + max(awaited.values()), self.most)
        self.overtakers = 2 * replicas.total() + 1
        """Results that may have to wait for an earlier one, among replicas of like speeds."""
        self.is_live = False
        self.speeds = Speeds()
        self._parts, self._placement = deployment.parts, placement
        self._last_arrival_ms: dict[tuple[int, Address], float] = {}
        self._results = self._in_flight = self._decisions = 0
        self._needed_ms = self._taken_ms = 0.0

    @property
    def is_new(self) -> bool:
        """Whether it has yet to decide a window."""
        return not self._decisions

    def record(
        self, hops: Sequence[Hop], sent_ms: float, latency_ms: float, in_flight: int
    ) -> bool:
        """Of a frame that was sent only once, and ended as one of `in_flight`.

        True after every so many frames, when the window has been decided anew.
        """
        needed: dict[str, float] = {}
        for hop in hops:
            batch = self._parts[hop.part].batch
            # The next batch gathers while one runs.
            gathering = min(hop.queue_ms, hop.compute_ms + batch.wait_ms) if batch.size > 1 else 0
            link = hop.part, hop.address
            transfer = self._unqueued(link, hop.transfer_ms, sent_ms + hop.arrived_ms)
            time = transfer + gathering + hop.codec_ms + hop.compute_ms
            needed[hop.role] = max(needed.get(hop.role, 0), time)
            self.speeds.record(link, max(transfer, hop.codec_ms + hop.compute_ms / hop.batch))
        last = max(hops, key=lambda hop: hop.finished_ms)
        return_ms = max(latency_ms - last.finished_ms, 0)
        back = self._unqueued((INITIALIZER, last.address), return_ms, sent_ms + latency_ms)
        self._needed_ms += min(sum(needed.values()) + back, latency_ms)
        self._taken_ms += latency_ms
        self._in_flight += in_flight
        self._results += 1
        if self._results < max(2 * self.window, _MIN_RESULTS):
            return False
        self._decide()
        self._decisions += 1
        return True

    def _decide(self) -> None:
        share, slack = self._needed_ms / self._taken_ms, _LIVE_SLACK if self.is_live else _SLACK
        wanted = 2 * self.window if share > _NO_QUEUES else round(self.window * share * slack + 1)
        if to_fill := self.speeds.frames_to_fill(self._placement, self.is_live):
            wanted = max(wanted, round(to_fill * slack) + len(self._placement))
        was_full = self._in_flight / self._results > 0.7 * self.window
        self.window = max(min(wanted, self.most if was_full else self.window), 2)
        self._results = self._in_flight = 0
        self._needed_ms = self._taken_ms = 0.0

    def _unqueued(self, link: tuple[int, Address], transfer_ms: float, arrived_ms: float) -> float:
        """Until the frame before it had arrived, a frame was only waiting for the link."""
        earlier_ms = self._last_arrival_ms.get(link, arrived_ms)
        self._last_arrival_ms[link] = max(earlier_ms, arrived_ms)
        return min(transfer_ms, arrived_ms - earlier_ms) if arrived_ms > earlier_ms else transfer_ms
