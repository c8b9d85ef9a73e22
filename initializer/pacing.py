"""The default window: enough frames in flight to fill the pipeline, and few more.

A frame's time is either needed (computing, and travelling on an idle link) or spent in a queue.
If frames need half of their time, half as many would fill the pipeline too. So the window moves
to the needed share of itself, with some slack: it grows until queues form, and stops there.
No I/O, no threads and no clock.
"""

from collections import Counter
from collections.abc import Sequence

from ..core.values import INITIALIZER, MOST_FRAMES, Address, Deployment, Hop, Placement
from .speeds import Speeds

_SLACK = 1.5
_LIVE_SLACK = 1.2
"""A fresh frame is worth more than the last few percent of speed."""

_NO_QUEUES = 0.95
_FEWEST_RESULTS = 8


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
        self.most = min(2 * at_once.total() + 1, max(MOST_FRAMES, 2 * replicas.total() + 1))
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
        if self._results < max(2 * self.window, _FEWEST_RESULTS):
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
