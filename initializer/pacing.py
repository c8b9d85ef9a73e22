"""The default window: enough frames in flight to fill the pipeline, and few more.

A frame's time is either needed (computing, and travelling on an idle link) or spent in a queue.
If frames need half of their time, half as many would fill the pipeline too. So the window moves
to the needed share of itself, with some slack: it grows until queues form, and stops there.
No I/O, no threads and no clock.
"""

from collections import Counter
from collections.abc import Sequence

from ..values import INITIALIZER, Address, Deployment, Hop, Placement

_SLACK = 1.2
_TRANSFER_JITTER = 1.5
_FEWEST_RESULTS = 8


class Pacer:
    def __init__(self, deployment: Deployment, placement: Placement) -> None:
        replicas: Counter[str] = Counter()
        at_once: Counter[str] = Counter()
        for part, addresses in zip(deployment.parts, placement, strict=True):
            replicas[part.role] = max(replicas[part.role], len(addresses))
            at_once[part.role] = max(at_once[part.role], len(addresses) * part.batch.size)
        self.window = at_once.total() + max(at_once.values())
        self.most = 2 * at_once.total() + 1
        self._least = max(replicas.values()) + 1
        self._parts = deployment.parts
        self._quickest_ms: dict[tuple[int, Address], float] = {}
        self._results = 0
        self._needed_ms = self._taken_ms = 0.0

    def record(self, hops: Sequence[Hop], latency_ms: float) -> None:
        """Of a frame that was sent only once."""
        needed: dict[str, float] = {}
        for hop in hops:
            batch = self._parts[hop.part].batch
            # The next batch gathers while one runs.
            gathering = min(hop.queue_ms, hop.compute_ms + batch.wait_ms) if batch.size > 1 else 0
            transfer = self._unqueued(hop.part, hop.address, hop.transfer_ms)
            time = transfer + gathering + hop.codec_ms + hop.compute_ms
            needed[hop.role] = max(needed.get(hop.role, 0), time)
        last = max(hops, key=lambda hop: hop.finished_ms)
        back = self._unqueued(INITIALIZER, last.address, max(latency_ms - last.finished_ms, 0))
        self._needed_ms += min(sum(needed.values()) + back, latency_ms)
        self._taken_ms += latency_ms
        self._results += 1
        if self._results >= max(2 * self.window, _FEWEST_RESULTS):
            wanted = round(self.window * self._needed_ms / self._taken_ms * _SLACK + 1)
            self.window = min(max(wanted, self._least), self.most)
            self._results, self._needed_ms, self._taken_ms = 0, 0.0, 0.0

    def _unqueued(self, part: int, address: Address, transfer_ms: float) -> float:
        """A link's queue cannot be seen, but its quickest transfer met none."""
        link = part, address
        quickest = self._quickest_ms[link] = min(
            self._quickest_ms.get(link, transfer_ms), transfer_ms
        )
        return min(transfer_ms, quickest * _TRANSFER_JITTER + 1)
